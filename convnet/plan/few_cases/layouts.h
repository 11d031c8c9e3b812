// With fewer than eight cases, most of each pack of bfloat16 is padding. These rewrite a program that has not been
// fused, so that its images lie in a layout of cudaconv/dense_layouts.h. An operation that cannot work there stays as
// it is, and its operands change layout around it. Each returns whether it changed anything.
#pragma once

#include <functional>

#include "convnet/fusion/fuse.h"

namespace convnet::few_cases {

/// For any program, in any type.
bool fold_into_strips(Program& program, int strips);

/// For a test or a prediction, on a tensor-core back end.
bool pack_channels(Program& program);

/// Fuses what `make` gives, in the layout whose estimate is least. `backend` is the resolved one.
Program fused_in_best_layout(const std::function<Program()>& make, Index cases, bool only_predicts, Fusion fusion,
                             Backend backend);

}  // namespace convnet::few_cases
