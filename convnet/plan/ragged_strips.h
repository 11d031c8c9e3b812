// Moves a fused program's images to the strips of cudaconv/strip_layout.h, on which sm90's convolutions have whole,
// aligned lines. An operation that cannot work there stays as it is, and its operands change layout around it.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/strip_layout.h"

namespace convnet {

/// The number of strips whose estimate is the least; 1 if none gains. The rows must not have been lengthened.
int best_strip_count(const Program& program, Index cases, Backend backend);

/// Returns whether it changed anything.
bool move_to_strips(Program& program, cudaconv::StripLayout layout, Backend backend);

}  // namespace convnet
