// A weight gradient sums over slabs: runs of cases at one output pixel. The kernels cut that sum into parts, and
// write one bank of filters for each. A local layer's parts are its pixels, so the banks are the result. A
// convolution's parts are there to fill the GPU; their banks are then added in a fixed order.
#pragma once

#include <functional>

#include "cudaconv/conv_backend.h"
#include "cudaconv/gpu/pixel_tiling.h"

namespace cudaconv {

class WeightParts {
 public:
  struct Range {
    int begin, end;
  };

  /// A convolution gets at most `wanted` parts.
  WeightParts(const ConvShape& shape, Index slabs_per_pixel, Index wanted)
      : slabs_(checked_count(shape.output.pixels() * slabs_per_pixel)),
        slabs_per_part_(static_cast<int>(shape.local ? slabs_per_pixel : nvmatrix::ceil_div<Index>(slabs_, wanted))),
        slabs_per_pixel_(static_cast<int>(slabs_per_pixel)),
        width_(shape.output.width) {}

  int count() const { return nvmatrix::ceil_div(slabs_, slabs_per_part_); }
  int slabs_per_part() const { return slabs_per_part_; }

  NVMATRIX_HD Range slabs(int part) const {
    const int begin = part * slabs_per_part_;
    return {begin, begin + (slabs_ - begin < slabs_per_part_ ? slabs_ - begin : slabs_per_part_)};
  }

  NVMATRIX_HD PixelTiling::Slab slab(int i) const {
    const auto [pixel, index] = slabs_per_pixel_.divide(i);
    const auto [y, x] = width_.divide(pixel);
    return {y, x, index, true};
  }

 private:
  int slabs_, slabs_per_part_;
  nvmatrix::kernel::Divisor slabs_per_pixel_, width_;
};

/// Where a kernel puts the banks.
struct Banks {
  float* data;
  Index stride;
  Index bank_rows;
  bool accumulate;

  NVMATRIX_HD void put(int part, int row, int filter, float value) const {
    float& target = data[(part * bank_rows + row) * stride + filter];
    target = accumulate ? target + value : value;
  }
};

/// Has `fill` launch a kernel that writes the banks, and then makes `dw` of them.
void with_banks(const ConvCall& call, const WeightParts& parts, const NVMatrix& dw, bool accumulate,
                const std::function<void(const Banks&)>& fill);

}  // namespace cudaconv
