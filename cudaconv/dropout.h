// Dropout that stores no mask: the backward pass is the same call on the gradient, with the same key.
#pragma once

#include "cudaconv/output.h"
#include "cudaconv/step_key.h"

namespace cudaconv {

/// y = scale * x with probability `keep`, and else 0.
void dropout(Context& context, const NVMatrix& x, double keep, double scale, const StepKey& key, const Output& y);

}  // namespace cudaconv
