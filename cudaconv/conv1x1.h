// Convolutions with 1x1 filters, one group and a stride of 1, with the batch norms around them fused in. Such a layer
// waits for memory, so these kernels read each image once. They are for bfloat16 on sm80 and sm90, and images that are
// whole matrices or runs of their rows. With `strips`, the shape is that of one strip. For a planner; not part of the
// public interface.
#pragma once

#include "cudaconv/conv.h"
#include "cudaconv/normalising.h"
#include "cudaconv/strip_layout.h"

namespace cudaconv {

/// Whether the layer is such a one.
bool is_1x1(Backend backend, const ConvShape& shape);

/// Whether it is, and its weights fit a block. A block keeps them, or a part, in shared memory.
bool has_conv1x1_forward(Backend backend, const ConvShape& shape, Index cases);

/// `through_norm` says that there will be a Conv1x1Grads::y.
bool has_conv1x1_backward(Backend backend, const ConvShape& shape, Index cases, bool through_norm);

/// Whether the layer's prologue can apply the neuron. Those that do not just clamp need few filters.
bool conv1x1_applies(const ConvShape& shape, Neuron::Kind kind);

/// The parts of each channel's sums, for images of that many channels.
Index conv1x1_sum_parts(int channels);

/// The convolution of x as `before` leaves it. That may be null, and so may `sums`, which get those of y and its
/// square, as batch_norm_finish() takes them. The padding of y is left as zeros.
void conv1x1_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const Normalising* before,
                     const NVMatrix& weights, const NVMatrix& y, const NVMatrix* sums, const ConvOptions& options = {},
                     StripLayout strips = {});

/// Any pointer may be null.
struct Conv1x1Grads {
  const NVMatrix& x;
  const NVMatrix& weights;
  const NVMatrix& dy;
  const Normalising* before = nullptr;

  /// The batch norm after the layer, with no neuron; dy is the gradient at its output. With its input y and its
  /// corrections, dy is taken back through it as it is loaded. Without them, its gains only multiply the weights.
  const Normalising* after = nullptr;
  const NVMatrix* y = nullptr;
  const NVMatrix* y_corrections = nullptr;

  const NVMatrix* dw = nullptr;
  const NVMatrix* db = nullptr;  // only with dw
  bool accumulate_parameters = false;

  // The input gradient is that at the input as `before` leaves it. With either of these it first goes back through that
  // norm's neuron. The first gets what batch_norm_grad_finish() takes, and with the second, which that function gives,
  // it goes on through the norm. So two calls make the gradient twice, and store only the one at x.
  const NVMatrix* x_sums = nullptr;
  const NVMatrix* x_corrections = nullptr;

  const NVMatrix* dx = nullptr;      // its padding is left as zeros
  const NVMatrix* addend = nullptr;  // may be dx
  const NVMatrix* mask = nullptr;    // in place of an addend
  const NVMatrix* signs = nullptr;   // as in a BatchNormRecord; they mask the sum
};

void conv1x1_backward(Context& context, const ConvShape& shape, const Conv1x1Grads& grads,
                      const ConvOptions& options = {}, StripLayout strips = {});

}  // namespace cudaconv
