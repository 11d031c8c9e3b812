// The operations that update a parameter from its gradient.
#pragma once

#include "convnet/plan/draft.h"

namespace convnet {

/// The gradient is a sum over `cases`.
void add_update(Draft& draft, int index, int pass, double cases, Stream stream);

/// What its layers have written so far, or else zeros.
Tensor gradient_for_update(Draft& draft, int parameter);

}  // namespace convnet
