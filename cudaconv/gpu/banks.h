// The kernels cut a weight gradient's sum into parts, and write one bank of filters for each. A local layer's parts
// are its pixels, so the banks are the result. A convolution's parts are there to fill the GPU; their banks are then
// added in a fixed order.
#pragma once

#include <functional>

#include "cudaconv/conv_backend.h"

namespace cudaconv {

/// Where a kernel puts the banks.
struct Banks {
  float* data;
  Index stride;
  Index part_stride;
  bool accumulate;

  float* biases = nullptr;
  int bias_shares = 1;  // into which each part's sum is cut further
  Index bias_stride = 0;
  Index bias_part_stride = 0;
  bool accumulate_biases = false;

  NVMATRIX_HD float* address(int part, int row, int filter) const {
    return data + part * part_stride + row * stride + filter;
  }
  NVMATRIX_HD void put(float* target, float value) const { *target = accumulate ? *target + value : value; }
  NVMATRIX_HD void put(int part, int row, int filter, float value) const { put(address(part, row, filter), value); }
  NVMATRIX_HD void put_bias(int part, int share, int filter, float value) const {
    float& target = biases[(Index{part} * bias_shares + share) * bias_part_stride + filter * bias_stride];
    target = accumulate_biases ? target + value : value;
  }
};

struct ParameterGrads {
  const NVMatrix& weights;
  const NVMatrix* biases;  // or null
  bool accumulate;
  int bias_shares = 1;  // that the kernel can use
};

/// Has `fill` launch a kernel that writes the banks, and then makes the gradients of them.
void with_banks(const ConvCall& call, int parts, const ParameterGrads& grads,
                const std::function<void(const Banks&)>& fill);

}  // namespace cudaconv
