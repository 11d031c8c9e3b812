// Moves a node's values to the cases and ranks of a layer that reads them, and their gradient back.
// Every rank plans each of these, and adds the operations of its own part.
#pragma once

#include "convnet/plan/draft.h"

namespace convnet {

/// This rank's part of `wanted`, in the node's own type. Each is made once.
Tensor fetch_values(Draft& draft, int node, const Layout& wanted);

/// Adds to the node's gradient a part that is laid out as `held`.
void return_gradient(Draft& draft, int node, Tensor part, const Layout& held);

}  // namespace convnet
