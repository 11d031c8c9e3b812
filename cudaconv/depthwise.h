// Depthwise convolutions with their neighbours fused in, for a planner. Not part of the public interface.
// They are for bfloat16 on the sm80 and sm90 back ends, and images that are whole matrices or runs of their rows.
#pragma once

#include "cudaconv/conv.h"
#include "cudaconv/normalising.h"

namespace cudaconv {

/// Whether the functions below take the shape: 3x3 or 5x5 with a stride of 1 or 2, no dilation, and one filter for each
/// channel.
bool has_fused_depthwise(Backend backend, const ConvShape& shape, Index cases);

/// The parts of each channel's sums.
Index depthwise_sum_parts(const ConvShape& shape, Index cases);
Index depthwise_grad_sum_parts(const ConvShape& shape, Index cases);

/// `before` may be null. So may `sums`, which get those of y and its square before they are rounded, as
/// batch_norm_finish() takes them. A bias has one value for each filter, and the epilogue can only rectify.
void depthwise_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const Normalising* before,
                       const NVMatrix& weights, const NVMatrix* bias, const Output& y, const NVMatrix* sums);

/// Either gradient, or both from one read of dy. dx needs the weights, and dw needs x.
struct DepthwiseGrads {
  const NVMatrix* weights = nullptr;
  const Output* dx = nullptr;  // at the input as `before` leaves it

  const NVMatrix* x = nullptr;
  const Normalising* before = nullptr;
  const NVMatrix* dw = nullptr;
  bool accumulate_dw = false;

  /// With all of the above and no epilogue. dx then goes back through the neuron of `before`, and these get what
  /// batch_norm_grad_finish() takes.
  const NVMatrix* sums = nullptr;
};

void depthwise_backward(Context& context, const ConvShape& shape, const NVMatrix& dy, const DepthwiseGrads& grads);

}  // namespace cudaconv
