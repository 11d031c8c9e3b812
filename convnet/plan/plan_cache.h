// A net's plans, and the streams and the one arena that they share.
#pragma once

#include <list>

#include "convnet/fusion/fuse.h"
#include "convnet/plan/net_memory.h"
#include "convnet/plan/plan.h"
#include "convnet/plan/plan_key.h"

namespace convnet {

struct PlanOptions {
  Device device;
  nvmatrix::ReadPath read_path;
  cudaconv::Backend backend;
  Fusion fusion;
  Index batch_size;
};

class PlanCache {
 public:
  explicit PlanCache(const PlanOptions& options);

  /// The main stream, on which plans are launched.
  Context& context() { return streams_.front(); }

  /// Valid until the next call.
  Plan& get(const Graph& graph, NetMemory& memory, const PlanKey& key);

  bool contains(const PlanKey& key) const;

  /// Forgets the plan that get() last gave, but keeps its memory.
  void drop_newest() { plans_.pop_front(); }

  /// Gives back the plans and all their memory.
  void clear();

  const PlanOptions& options() const { return options_; }

  /// All kernel launches so far.
  nvmatrix::Counters counters();

  Index arena_bytes() const { return arena_.size(); }

 private:
  void drop_oldest();

  PlanOptions options_;
  std::vector<Context> streams_;
  NVMatrix arena_;
  std::list<std::pair<PlanKey, Plan>> plans_;  // the last used first
  nvmatrix::Counters dropped_counters_;
};

}  // namespace convnet
