// What to tell a user whose net does not fit in its device's memory.
#pragma once

#include "convnet/plan/plan_cache.h"

namespace convnet {

/// For plans that could not be made: the bytes needed and free, and a minibatch for which they were made in a trial.
/// It clears `plans`.
std::string explain_shortage(const Graph& graph, NetMemory& memory, PlanCache& plans, const std::vector<PlanKey>& keys);

/// For a NetMemory that could not be made.
std::string explain_shortage_of_weights(const Graph& graph, DType storage, Device device, const ProcessGroup& world);

}  // namespace convnet
