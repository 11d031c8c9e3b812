#include "convnet/runtime/divergence.h"

#include <cmath>

#include "convnet/runtime/costs.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/reduce.h"

namespace convnet {
namespace {

constexpr const char* kCure = "; lower the learning rates, or look for NaN in the data";

bool is_finite(Context& context, const NVMatrix& matrix) {
  using nvmatrix::Reduction;
  if (matrix.size() == 0 || matrix.dtype() == DType::kInt32 || matrix.dtype() == DType::kUInt8) return true;
  // The sum is quick to say yes, but it can overflow by itself.
  return std::isfinite(reduce_all(context, Reduction::kSum, matrix)) ||
         (std::isfinite(reduce_all(context, Reduction::kMax, matrix)) &&
          std::isfinite(reduce_all(context, Reduction::kMin, matrix)));
}

// A gradient spoils weights on its way down, so the search is from the last layer back. Empty if all are finite.
std::string spoilt_weights(const Graph& graph, const NetMemory& memory, Context& context, Index steps) {
  Index last = std::ssize(graph.parameters()) - 1;
  while (last >= 0 && is_finite(context, memory.parameters[last].values)) --last;
  last = -memory.world->least(-last);
  if (last < 0) return "";
  const Parameter& parameter = graph.parameters()[last];
  return concat("the first layer affected is '", graph.nodes()[parameter.owner].origin, "': ", parameter.name,
                " held NaN or infinity ", steps > 0 ? concat("after step ", steps) : "from the start");
}

std::string spoilt_output(const Graph& graph, NetMemory& memory, PlanCache& plans, Index cases) {
  constexpr const char* kNoRoom = "there is too little memory to look for the first layer affected";
  PlanOptions unfused = plans.options();
  unfused.fusion = Fusion::kNone;
  ProcessGroup& world = *memory.world;
  PlanCache replay(unfused);
  Plan* plan = nullptr;
  int own = -1;
  const auto search = [&] {
    Context& context = replay.context();
    Clock clock;
    nvmatrix::copy(context, memory.clock, nvmatrix::bytes_of(&clock));
    nvmatrix::fill(context, memory.cost_sums, 0);
    own = plan->find_node([&](const NVMatrix& y) { return !is_finite(context, y); });
    nvmatrix::copy(context, nvmatrix::bytes_of(&clock), memory.clock);
    context.synchronize();
  };
  // Ranks first search without talking. That takes all the scratch memory, and leaves none waiting if it runs out.
  try {
    world.together([&] {
      world.mute(world.communicates());
      plan = &replay.get(graph, memory, {Mode::kObjective, cases, {}, -1, {}});
      search();
    });
  } catch (const OutOfMemoryError&) {
    return kNoRoom;
  } catch (const PeerError&) {
    return kNoRoom;
  }
  if (world.communicates()) world.watched(search);
  const Index node = world.least(own < 0 ? std::ssize(graph.nodes()) : own);
  if (node == std::ssize(graph.nodes()))
    return "no layer's output is affected when the step is run again without fusion";
  return concat("the first layer affected is '", graph.nodes()[node].origin, "': its output holds NaN or infinity");
}

}  // namespace

std::string explain_divergence(const Graph& graph, NetMemory& memory, PlanCache& plans, const BadStep& step) {
  plans.context().synchronize();
  plans.clear();
  std::string cause = spoilt_weights(graph, memory, plans.context(), step.number - 1);
  if (cause.empty()) cause = spoilt_output(graph, memory, plans, step.cases);
  const CostReport costs = collect_costs(graph, step.cost_sums, step.cases);
  const CostReport::Entry* const cost = costs.diverged();
  return concat("the cost '", cost->name, "' became ", std::isnan(cost->numbers.front()) ? "NaN" : "infinite",
                " in step ", step.number, ", and ", cause, kCure);
}

void require_finite_weights(const Graph& graph, const NetMemory& memory, Context& context, Index steps) {
  const std::string cause = spoilt_weights(graph, memory, context, steps);
  if (!cause.empty()) throw DivergenceError(cause, kCure);
}

}  // namespace convnet
