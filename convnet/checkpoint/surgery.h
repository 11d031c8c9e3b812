// Changes to a stored net that leave its outputs as they are, and give training more freedom.
#pragma once

#include "convnet/runtime/snapshot.h"

namespace convnet {

/// Gives each "layer", or only its "layer[i]", a copy of the matrices that it shares, with zero increments.
void unshare_weights(Snapshot& snapshot, const std::vector<std::string>& names);

/// Turns conv layers, and all that share weights with them, into local ones. Filters and shared biases are repeated
/// at every position, with zero increments.
void conv_to_local(Snapshot& snapshot, const std::vector<std::string>& names);

}  // namespace convnet
