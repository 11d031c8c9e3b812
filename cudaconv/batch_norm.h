// Batch normalisation, with the sum and the neuron that often follow it:
//
//   z = (x - mean) / sqrt(variance + epsilon) * scale + bias,   y = neuron(z + residual)
//
// Each channel has its own four numbers, which are rows of float32, or float64 if the images are. Values are rounded
// to the images' type where separate operations would round them, so the results are the same.
// Images must be whole matrices or runs of their rows, and not slices of columns.
#pragma once

#include "cudaconv/neuron.h"

namespace cudaconv {

enum class Statistics : std::uint8_t {
  kStored,
  kOfBatch,           // over the pixels and cases
  kOfBatchAndStored,  // likewise, and the stored ones move towards them; their variance is the unbiased one
};

struct BatchNorm {
  ImageShape image;
  double epsilon = 1e-5;
  double keep = 0.9;  // the share of the stored statistics that a batch leaves
  Statistics statistics = Statistics::kStored;
  Neuron neuron{};

  /// It can apply every neuron.
  static constexpr bool can_apply(Neuron::Kind /*kind*/) { return true; }
};

struct BatchNormInputs {
  const NVMatrix& x;
  const NVMatrix* scales;  // null for all 1
  const NVMatrix& biases;
};

/// What the forward pass leaves for the backward one. Either may be null.
struct BatchNormRecord {
  const NVMatrix* moments = nullptr;  // two rows: the means, and 1 / sqrt(variance + epsilon)

  /// One row: a byte for each pack, with a bit for each positive output. With a residual, the neuron's derivative
  /// cannot be found from x; the backward pass then needs these, and the neuron must be a ReLU.
  const NVMatrix* signs = nullptr;
};

void batch_norm_forward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& means,
                        const NVMatrix& variances, const NVMatrix* residual, const NVMatrix& y,
                        const BatchNormRecord& record = {});

/// Any may be null. Those of the images are overwritten.
struct BatchNormGrads {
  const NVMatrix* x = nullptr;
  const NVMatrix* residual = nullptr;
  const NVMatrix* scales = nullptr;
  const NVMatrix* biases = nullptr;
  bool accumulate_parameters = false;
  const NVMatrix* x_addend = nullptr;  // is added to x's gradient, and may be that matrix
};

void batch_norm_backward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                         const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads);

}  // namespace cudaconv
