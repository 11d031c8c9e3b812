// Filters that decorrelate the windows of a convolution's input, for `init=whiten`.
#pragma once

#include "convnet/runtime/runner.h"

namespace convnet {

/// On the CPU. They are the eigenvectors of the windows' uncentred second moment, each divided by the root of its
/// eigenvalue, and then their negations. The windows come from the first cases in `order`, or of the data if that is
/// empty, as a test sees them.
NVMatrix whitening_filters(const Graph& graph, Runner& runner, const Parameter& parameter, const Dataset& data,
                           const std::vector<std::int32_t>& order);

}  // namespace convnet
