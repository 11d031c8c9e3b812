// Finds where NaN or infinity came from.
#pragma once

#include "convnet/plan/plan_cache.h"

namespace convnet {

struct BadStep {
  Index number;  // from 1
  Index cases;
  std::vector<double> cost_sums;
};

/// Runs the step's forward pass again, layer by layer. The clock and the data must be as they were for it, and the
/// weights are not changed. It clears `plans`.
std::string explain_divergence(const Graph& graph, NetMemory& memory, PlanCache& plans, const BadStep& step);

/// Throws DivergenceError if a parameter is not finite. `steps` is the number that have been trained.
void require_finite_weights(const Graph& graph, const NetMemory& memory, Context& context, Index steps);

}  // namespace convnet
