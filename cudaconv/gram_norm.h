// A batch norm of a 1x1 convolution's output, which is never stored, for a planner. Not part of the public interface.
//
// With z = W'a over n pixels and cases, all that the norm needs of z follows from a, which has fewer channels:
//
//   m = sum of a,   G = a a',   Q = (G - m m' / n) W        mean(z) = W'm / n,   n var(z) = column sums of W * Q
//
// Backward, with dy the gradient after the norm, g its gain and c1, c2 the corrections of batch_norm_grad_finish():
//
//   P = a dy' - m (sum of dy)' / n                          sum of dy (z - mean) = column sums of W * P
//   dW = (P - Q c2) g                                       da = W g dy - (W g c2 W') (a - m / n) - W g c1
//
// G, m, a dy' and the sums of dy are weight and bias gradients of convolutions, and da is two convolutions. These
// functions do the small steps in between. W is bfloat16, channels by filters; all else is float32 unless it says so.
#pragma once

#include "cudaconv/normalising.h"

namespace cudaconv {

struct GramOperands {
  const NVMatrix& weights;
  const NVMatrix& input_sums;   // m, as a row
  const NVMatrix& covariances;  // Q, like the weights
  Index count;                  // n
};

/// Writes Q, and what batch_norm_finish() takes: the sums in one part, about shifts that are the means.
void gram_norm_sums(Context& context, const GramOperands& operands, const NVMatrix& gram, const NVMatrix& sums,
                    const NVMatrix& shifts);

/// Turns `products` from a dy' into P, and writes what batch_norm_grad_finish() takes.
void gram_norm_grad_sums(Context& context, const GramOperands& operands, const NVMatrix& products,
                         const NVMatrix& dy_sums, const NVMatrix& sums);

struct GramGrads {
  const NVMatrix* weights;  // dW, or null
  bool accumulate;
  const NVMatrix& flipped;  // bfloat16, filters by channels: (W g)'
  const NVMatrix& pulled;   // bfloat16, like the weights: -W g c2
};

void gram_norm_grads(Context& context, const GramOperands& operands, const Normalising& norm,
                     const NVMatrix& corrections, const NVMatrix& products, const GramGrads& grads);

/// The constant of da, as a row. It is made of `flipped` and of `mixing`, which is pulled * W' in bfloat16, just as
/// they were rounded, so that da still sums to nothing.
void gram_norm_bias(Context& context, const GramOperands& operands, const NVMatrix& corrections,
                    const NVMatrix& flipped, const NVMatrix& mixing, const NVMatrix& bias);

}  // namespace cudaconv
