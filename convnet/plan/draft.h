// A program while it is being written: which tensors hold each node's and each parameter's values so far.
#pragma once

#include <map>
#include <tuple>
#include <utility>

#include "convnet/ops/update.h"
#include "convnet/plan/net_memory.h"
#include "convnet/plan/plan_key.h"

namespace convnet {

/// Whether a layer's part of a gradient takes the layer's rate at that step, and not the owner's at the update.
inline bool keeps_own_rate(const Node& node, const ParameterSpec& use) {
  return !use.is_bias && !use.takes_owners_rate && node.replicas == 1;
}

/// What a caller wants of a net that has no cost, in place of what its rates and its costs would say.
struct Wishes {
  std::vector<int> outputs;      // nodes that it reads
  std::vector<int> input_grads;  // data nodes whose gradients it reads
  std::vector<bool> learns;      // for each parameter, whether it reads the gradient
};

struct Draft {
  struct NodeState {
    DType dtype = DType::kFloat32;
    bool wants_grad = false;
    CaseRange cases;  // on all ranks together: the whole minibatch, unless the net takes several passes
    Layout layout;
    Tensor value;
    Tensor grad;  // in the storage type; unset until something writes it
    std::vector<Tensor> kept;
    std::map<std::pair<int, Layout>, Tensor> fetched;  // in other layouts, for each value that it has had
  };

  struct ParameterState {
    bool learns = false;
    bool has_moved = false;  // a statistic that this step changes
    Tensor values;
    Tensor narrow;
    Tensor grad;  // unset until something writes it, if it does not outlast the step
    bool grad_lasts = false;
    bool grad_has_rate = false;  // each part is scaled by its own rate as it is added
  };

  /// Every rank plans every layer, so that all agree on what travels. The operations of a layer that has no cases on
  /// this rank are thrown away, and its tensors never get memory.
  struct Author {
    int node = -1;  // for Op::node
    bool is_elsewhere = false;
  };

  class Scope {
   public:
    Scope(Draft& draft, Author author) : draft_(draft), before_(std::exchange(draft.author_, author)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    Scope(Scope&&) = delete;
    Scope& operator=(Scope&&) = delete;
    ~Scope() { draft_.author_ = before_; }

   private:
    Draft& draft_;
    Author before_;
  };

  Draft(const Graph& net, NetMemory& net_memory, Context& main, const PlanKey& plan_key,
        const Wishes* wishes = nullptr);

  Op& add(std::string label, Op op, Stream stream = Stream::kMain);

  /// This rank's cases, and the columns of a tensor for them, which are never 0.
  CaseRange own(const Layout& layout) const { return layout.at(memory.world->rank()); }
  Index columns(const Layout& layout) const { return std::max<Index>(own(layout).count, 1); }

  Tensor add_zeros(Index rows, Index cols, DType dtype, Stream stream);

  /// Those columns of a tensor in that type: the tensor itself, or a copy, which is made once.
  Tensor part_of(Tensor tensor, CaseRange columns, DType dtype);

  /// Where the next part of a parameter's gradient goes.
  Target parameter_grad(int parameter);
  Stream stream_of(int parameter) const;
  Stream chain_stream_of(int parameter) const;

  /// Of the owner's rate.
  Index rate_column(int parameter) const;
  op::Rate rate(Index column) const { return {clock, rates, column}; }

  /// Whether a node's use of a parameter adds to its gradient.
  bool learns(const Node& node, int index) const;

  const Graph& graph;
  NetMemory& memory;
  Context& context;
  const PlanKey& key;
  Program program;
  std::vector<NodeState> nodes;
  std::vector<ParameterState> parameters;
  Tensor clock, halt, case_sources, rates;
  Tensor mix_draws;  // unset until the first data is mixed
  int view_index = 0;

 private:
  int matrices_before(int parameter) const;
  void choose_dtypes();
  void bind_parameters();
  void place_parameters_in_arena();

  const Wishes* wishes_;
  std::map<std::tuple<int, Index, Index, DType>, Tensor> copies_;
  Author author_;
  std::deque<Op> thrown_away_;
};

}  // namespace convnet
