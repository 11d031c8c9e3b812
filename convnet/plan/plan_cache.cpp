#include "convnet/plan/plan_cache.h"

#include <algorithm>

#include "convnet/plan/planner.h"

namespace convnet {
namespace {

// Enough for full and short minibatches in every mode, and a bound for callers whose case count keeps changing.
constexpr std::size_t kMaxPlans = 32;

}  // namespace

PlanCache::PlanCache(const PlanOptions& options)
    : options_(options), streams_(make_streams(options.device, options.read_path)) {}

Plan& PlanCache::get(const Graph& graph, NetMemory& memory, const PlanKey& key) {
  const auto found = std::ranges::find_if(plans_, [&](const auto& entry) { return entry.first == key; });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    return found->second;
  }
  Program program =
      make_fused_program(graph, memory, context(), key, options_.batch_size, options_.fusion, options_.backend);
  const ArenaLayout layout = lay_out(program);
  if (layout.bytes > arena_.size()) {
    // The plans point into the old arena, which is freed first so that the two need not fit together.
    while (!plans_.empty()) drop_oldest();
    arena_ = {};
    arena_ = NVMatrix(1, layout.bytes, DType::kUInt8, options_.device);
  }
  if (plans_.size() == kMaxPlans) drop_oldest();
  return plans_.emplace_front(key, Plan(std::move(program), layout, arena_, streams_, {options_.backend})).second;
}

bool PlanCache::contains(const PlanKey& key) const {
  return std::ranges::any_of(plans_, [&](const auto& entry) { return entry.first == key; });
}

void PlanCache::clear() {
  while (!plans_.empty()) drop_oldest();
  dropped_counters_ = counters();
  arena_ = {};
  std::ranges::move(make_streams(options_.device, options_.read_path), streams_.begin());  // others refer to them
}

void PlanCache::drop_oldest() {
  context().synchronize();
  plans_.back().second.add_counters(dropped_counters_);
  plans_.pop_back();
}

nvmatrix::Counters PlanCache::counters() {
  nvmatrix::Counters counters = dropped_counters_;
  for (const auto& [name, count] : context().counters()) counters[name] += count;
  for (const auto& [key, plan] : plans_) plan.add_counters(counters);
  return counters;
}

}  // namespace convnet
