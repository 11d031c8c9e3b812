// Lets a node's layer add its operations to a draft, for the layout that the draft has for it.
#pragma once

#include "convnet/plan/draft.h"

namespace convnet {

/// Returns the node's values.
Tensor add_forward(Draft& draft, int node);

void add_backward(Draft& draft, int node);

}  // namespace convnet
