#include "convnet/plan/planner.h"

#include <algorithm>
#include <cmath>

#include "convnet/ops/clock.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/network.h"
#include "convnet/ops/pointwise.h"
#include "convnet/plan/buckets.h"
#include "convnet/plan/channels_last/passes.h"
#include "convnet/plan/few_cases/layouts.h"
#include "convnet/plan/node_pass.h"
#include "convnet/plan/routing.h"

namespace convnet {
namespace {

class Planner {
 public:
  Planner(Draft& draft, Index batch_size)
      : draft_(draft), graph_(draft.graph), key_(draft.key), batch_size_(batch_size) {}

  void plan() {
    if (key_.mode == Mode::kTest || key_.mode == Mode::kFeatures) {
      plan_inference();
    } else {
      for (int pass = 0; pass < graph_.passes(); ++pass) plan_training_pass(pass);
    }
    if (key_.mode == Mode::kTrain) add_averaging(draft_);
    draft_.add("advance", op::AdvanceClock{draft_.clock, key_.cases, key_.mode == Mode::kTrain});
  }

 private:
  int node_count() const { return static_cast<int>(graph_.nodes().size()); }

  void forward(int index, CaseRange cases) {
    Draft::NodeState& state = draft_.nodes[index];
    state = {state.dtype, state.wants_grad, cases, draft_.memory.placement.layout(index, cases), {}, {}, {}, {}};
    // Among several ranks, data is gathered for each layer that reads it.
    const bool waits = graph_.nodes()[index].inputs.empty() && draft_.memory.world->size() > 1;
    if (cases.count > 0 && !waits) add_forward(draft_, index);
  }

  void backward(int index) {
    const Node& node = graph_.nodes()[index];
    const Draft::NodeState& state = draft_.nodes[index];
    const bool has_grad = node.cost() != nullptr ? node.cost()->coeff() != 0 : static_cast<bool>(state.grad);
    if (has_grad && state.wants_grad && state.cases.count > 0) add_backward(draft_, index);
  }

  void plan_inference() {
    const bool features = key_.mode == Mode::kFeatures;
    const std::vector<bool> needed = features ? graph_.ancestry(key_.node) : std::vector<bool>(node_count(), true);
    std::map<int, Tensor> means;  // over the views
    if (features && !key_.views.empty()) means[key_.node] = {};
    for (const Node& node : graph_.nodes()) {
      if (!features && !key_.views.empty() && node.cost() != nullptr && node.cost()->averages_views())
        means[node.inputs.back()] = {};
    }
    for (int view = 0; view < std::max<Index>(std::ssize(key_.views), 1); ++view) {
      draft_.view_index = view;
      for (int i = 0; i < node_count(); ++i) {
        if (needed[i] && graph_.nodes()[i].cost() == nullptr) forward(i, {0, key_.cases});
      }
      for (auto& [node, mean] : means) add_to_mean(node, mean);
    }
    if (features && !means.empty()) draft_.nodes[key_.node].value = means.at(key_.node);
    if (features) return add_result();
    for (int i = 0; i < node_count(); ++i) {
      const Node& node = graph_.nodes()[i];
      if (node.cost() == nullptr) continue;
      Tensor& input = draft_.nodes[node.inputs.back()].value;
      const Tensor last_view = input;
      if (!means.empty() && node.cost()->averages_views()) input = means.at(node.inputs.back());
      forward(i, {0, key_.cases});
      input = last_view;
    }
  }

  void add_to_mean(int node, Tensor& mean) {
    const Layout& layout = draft_.nodes[node].layout;
    const Tensor value = fetch_values(draft_, node, layout);
    const Draft::Scope scope(draft_, {.is_elsewhere = draft_.own(layout).count == 0});
    const Tensor wide = draft_.part_of(value, {0, draft_.columns(layout)}, real_dtype(draft_.memory.storage));
    const bool started = static_cast<bool>(mean);
    if (!started) mean = draft_.program.tensors.add_like(wide);
    const step::ScaleShift share{1 / static_cast<double>(key_.views.size())};
    draft_.add("mean_of_views", op::Pointwise{wide, share, {mean, started}});
  }

  // Every rank gets all of it.
  void add_result() {
    const Tensor value = fetch_values(draft_, key_.node, Layout(draft_.memory.world->size(), {0, key_.cases}));
    draft_.program.result =
        draft_.program.tensors.add(key_.cases, draft_.program.tensors[value].rows, real_dtype(draft_.memory.storage));
    draft_.add("cases_first", op::Transpose{value, draft_.program.result});
  }

  // A node with R replicas takes R pieces of the minibatch at a time: forward in the first pass of its span, and
  // backward in the last.
  void plan_training_pass(int pass) {
    for (int i = 0; i < node_count(); ++i) {
      const Node& node = graph_.nodes()[i];
      if (pass % graph_.span(node) == 0) forward(i, cases_in_pass(graph_, node, pass, key_.cases));
    }
    if (key_.mode == Mode::kObjective) return;
    if (key_.mode == Mode::kTrain && draft_.memory.world->communicates()) check_costs_together();
    Buckets buckets(draft_, pass);
    for (int i = node_count() - 1; i >= 0; --i) {
      const Node& node = graph_.nodes()[i];
      if ((pass + 1) % graph_.span(node) != 0) continue;
      backward(i);
      // The owner comes before all other users of a matrix, so by now they have all read it.
      for (int index = 0; key_.mode == Mode::kTrain && index < std::ssize(node.parameters); ++index) {
        const int parameter = node.parameters[index];
        if (graph_.parameters()[parameter].spec != &node.info().parameters[index]) continue;
        if (std::exchange(draft_.parameters[parameter].has_moved, false)) buckets.average(parameter);
        if (key_.due.at(pass * graph_.parameters().size() + parameter))
          buckets.update(parameter, divisor(graph_.parameters()[parameter]));
      }
    }
    buckets.flush();
  }

  // So that a cost that is not finite on any rank halts the updates on all.
  void check_costs_together() {
    const Tensor own = draft_.program.tensors.add(draft_.memory.cost_sums);
    const Tensor totals = draft_.program.tensors.add_like(own);
    draft_.add("costs.copy", op::TakeColumns{own, 0, totals}, Stream::kNetwork);
    ProcessGroup& world = *draft_.memory.world;
    draft_.add("costs.reduce", op::AllReduce{&world, world.everyone(), {totals}}, Stream::kNetwork);
    for (int i = 0; i < node_count(); ++i) {
      if (graph_.nodes()[i].cost() == nullptr) continue;
      draft_.add("costs.check", op::HaltUnlessFinite{draft_.clock, totals, draft_.memory.cost_columns[i], draft_.halt},
                 Stream::kNetwork);
    }
  }

  double divisor(const Parameter& parameter) const {
    const Index cases = draft_.nodes[parameter.owner].cases.count;
    const bool is_one_run = parameter.period == graph_.span(graph_.nodes()[parameter.owner]);
    if (!graph_.spec().nominal_divisor && is_one_run && cases > 0) return static_cast<double>(cases);
    const double per_pass = static_cast<double>(batch_size_) / graph_.passes();
    return parameter.period * (parameter.spec->is_bias ? std::ceil(per_pass) : per_pass);
  }

  Draft& draft_;
  const Graph& graph_;
  const PlanKey& key_;
  Index batch_size_;
};

}  // namespace

void require_batch_size(Index cases) {
  constexpr Index kMaxBatchSize = Index{1} << 24;
  if (cases < 1 || cases > kMaxBatchSize)
    throw ConfigError("a minibatch has from 1 to ", kMaxBatchSize, " cases, not ", cases);
}

std::vector<bool> updates_due(const Graph& graph, Index step, double progress) {
  std::vector<bool> due;
  for (int pass = 0; pass < graph.passes(); ++pass) {
    for (const Parameter& parameter : graph.parameters()) {
      const Schedule& rate = parameter.spec->rate;
      due.push_back(!rate.frozen() && !rate.has_ended(progress) &&
                    (step * graph.passes() + pass + 1) % parameter.period == 0);
    }
  }
  return due;
}

Program make_program(const Graph& graph, NetMemory& memory, Context& context, const PlanKey& key, Index batch_size) {
  Draft draft(graph, memory, context, key);
  Planner(draft, batch_size).plan();
  return std::move(draft.program);
}

Program make_fused_program(const Graph& graph, NetMemory& memory, Context& context, const PlanKey& key,
                           Index batch_size, Fusion fusion, Backend backend) {
  const bool only_predicts = (key.mode == Mode::kTest || key.mode == Mode::kFeatures) && !key.feeds_training;
  const auto make = [&] {
    Program program = make_program(graph, memory, context, key, batch_size);
    if (only_predicts && backend == Backend::kCpu && memory.storage == DType::kFloat32 && fusion > Fusion::kExact)
      channels_last::rewrite(program, memory.packed_weights);
    return program;
  };
  return few_cases::fused_in_best_layout(make, key.cases, only_predicts, fusion, backend);
}

}  // namespace convnet
