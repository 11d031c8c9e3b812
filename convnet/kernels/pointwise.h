// Elementwise steps of the less common layers. Operands have one type.
#pragma once

#include "convnet/errors.h"
#include "cudaconv/step_key.h"

namespace convnet {

/// output = factor * (base + scale * sums) ^ exponent
void times_power(Context& context, const NVMatrix& factor, const NVMatrix& sums, double base, double scale,
                 double exponent, const NVMatrix& output);

/// output = dy where x equals y, and else 0
void where_equal(Context& context, const NVMatrix& x, const NVMatrix& y, const NVMatrix& dy, const NVMatrix& output);

/// y = max(0, x + z * sqrt(logistic(x))) for a standard normal z, after Nair and Hinton (2010).
/// With `dy`, the output is instead the gradient at x, for the same z.
void noisy_relu(Context& context, const NVMatrix& x, const NVMatrix* dy, const cudaconv::StepKey& key,
                const NVMatrix& output);

/// `x` is three channels of RGB from 0 to 1. With `dy`, the output is instead the gradient at x.
void rgb_to_lab(Context& context, const NVMatrix& x, const NVMatrix* dy, bool centred, const NVMatrix& output);

}  // namespace convnet
