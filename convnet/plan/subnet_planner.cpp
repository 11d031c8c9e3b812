#include "convnet/plan/subnet_planner.h"

#include <algorithm>

#include "convnet/ops/foreign.h"
#include "convnet/ops/pointwise.h"
#include "convnet/plan/few_cases/layouts.h"
#include "convnet/plan/node_pass.h"
#include "convnet/plan/planner.h"

namespace convnet {
namespace {

// Gradients leave in groups: each launch holds up the backward pass, and each gradient that waits holds memory.
constexpr Index kGradientBytesInAGroup = Index{16} << 20;

// Where the ports are in the graph.
struct Places {
  Places(const Graph& graph, const Ports& ports) : port_of_parameter(graph.parameters().size(), -1) {
    for (const Port& port : ports.inputs) inputs.push_back(graph.result_of(port.name));
    for (const Port& port : ports.outputs) outputs.push_back(graph.result_of(port.name));
    for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
      const Node& node = graph.nodes()[i];
      if (node.cost() != nullptr || node.replicas > 1)
        throw ConfigError("layer '", node.name, "': a subnet has no costs, and is on one device");
      if (std::ranges::count(inputs, i) != (node.inputs.empty() ? 1 : 0))
        throw ConfigError("layer '", node.name, "': a subnet takes one input for each data layer, and no others");
    }
    for (std::size_t i = 0; i < graph.parameters().size(); ++i) {
      const std::string& name = graph.parameters()[i].name;
      const auto port = std::ranges::find(ports.parameters, name, &Port::name);
      if (port == ports.parameters.end()) throw ConfigError("no tensor is given for '", name, "'");
      port_of_parameter[i] = port - ports.parameters.begin();
    }
    if (ports.parameters.size() != graph.parameters().size())
      throw ConfigError("the net has ", graph.parameters().size(), " parameters, not ", ports.parameters.size());
  }

  std::vector<int> inputs, outputs;
  std::vector<Index> port_of_parameter;
};

Wishes wishes_of(const Graph& graph, const Ports& ports, const Places& places) {
  Wishes wishes{.outputs = places.outputs, .input_grads = {}, .learns = {}};
  for (std::size_t i = 0; i < ports.inputs.size(); ++i) {
    if (ports.inputs[i].grad) wishes.input_grads.push_back(places.inputs[i]);
  }
  for (std::size_t i = 0; i < graph.parameters().size(); ++i) {
    const Port& port = ports.parameters[places.port_of_parameter[i]];
    if (port.grad && graph.parameters()[i].spec->is_statistic)
      throw ConfigError("'", port.name, "' is a running statistic, which has no gradient");
    wishes.learns.push_back(port.grad.has_value());
  }
  return wishes;
}

class SubnetPlanner {
 public:
  SubnetPlanner(Draft& draft, const Ports& ports, const Places& places, const NVMatrix& addresses)
      : draft_(draft),
        graph_(draft.graph),
        tensors_(draft.program.tensors),
        ports_(ports),
        places_(places),
        addresses_(tensors_.add(addresses)) {}

  void plan() {
    take_parameters();
    forward();
    give_results();
    draft_.add("pause", op::Pause{});
    take_output_grads();
    backward();
    give_input_grads();
    refuse_random_numbers();
  }

 private:
  Index slot_of_parameter(std::size_t i) const { return std::ssize(ports_.inputs) + places_.port_of_parameter[i]; }
  Index slot_of_output(std::size_t i) const {
    return ports_.count() - std::ssize(ports_.outputs) + static_cast<Index>(i);
  }
  const Port& port_of_parameter(std::size_t i) const { return ports_.parameters[places_.port_of_parameter[i]]; }

  template <class Copies>
  void include(Copies& copies, Tensor ours, const Port& port, const ForeignLayout& theirs, Index slot) const {
    try {
      require_copyable(theirs, tensors_[ours].rows, tensors_[ours].cols);
    } catch (const nvmatrix::OperandError& error) {
      throw ConfigError("'", port.name, "': ", error.what());
    }
    copies.ours.emplace_back(ours);
    copies.theirs.push_back(theirs);
    copies.slots.push_back(slot);
  }

  template <class Copies>
  void flush(const char* label, Copies& copies, Stream stream = Stream::kMain) {
    if (!copies.ours.empty()) draft_.add(label, std::exchange(copies, {addresses_}), stream);
  }

  // Beside the inputs' copies. The call keeps them, so its backward pass sees the values that its forward pass saw.
  void take_parameters() {
    op::CopyIn copies{addresses_};
    for (std::size_t i = 0; i < draft_.parameters.size(); ++i) {
      const Draft::ParameterState& state = draft_.parameters[i];
      const Port& port = port_of_parameter(i);
      include(copies, state.narrow ? state.narrow : state.values, port, port.values, slot_of_parameter(i));
    }
    flush("parameters", copies, Stream::kEvenWeights);
  }

  void forward() {
    const CaseRange cases{0, draft_.key.cases};
    for (Draft::NodeState& state : draft_.nodes) {
      state.cases = cases;
      state.layout = {cases};
    }
    op::CopyIn copies{addresses_};
    for (std::size_t i = 0; i < ports_.inputs.size(); ++i) {
      Draft::NodeState& state = draft_.nodes[places_.inputs[i]];
      state.value = tensors_.add(graph_.nodes()[places_.inputs[i]].info().output.size(), cases.count, state.dtype);
      include(copies, state.value, ports_.inputs[i], ports_.inputs[i].values, static_cast<Index>(i));
    }
    flush("inputs", copies);
    for (int i = 0; i < std::ssize(graph_.nodes()); ++i) {
      if (!graph_.nodes()[i].inputs.empty()) add_forward(draft_, i);
    }
  }

  void give_results() {
    op::CopyOut copies{addresses_};
    for (std::size_t i = 0; i < draft_.parameters.size(); ++i) {
      const Port& port = port_of_parameter(i);
      if (draft_.parameters[i].has_moved)
        include(copies, draft_.parameters[i].values, port, port.values, slot_of_parameter(i));
    }
    flush("statistics", copies, Stream::kSums);
    for (std::size_t i = 0; i < ports_.outputs.size(); ++i) {
      const Port& port = ports_.outputs[i];
      include(copies, draft_.nodes[places_.outputs[i]].value, port, port.values, slot_of_output(i));
    }
    flush("outputs", copies);
  }

  void take_output_grads() {
    op::CopyIn copies{addresses_};
    std::vector<std::pair<Tensor, Tensor>> repeats;  // where two outputs are one layer
    for (std::size_t i = 0; i < ports_.outputs.size(); ++i) {
      const Port& port = ports_.outputs[i];
      Draft::NodeState& state = draft_.nodes[places_.outputs[i]];
      if (!port.grad || !state.wants_grad) continue;
      const Tensor grad = tensors_.add(tensors_[state.value].rows, draft_.key.cases, draft_.memory.storage);
      include(copies, grad, port, *port.grad, slot_of_output(i));
      if (state.grad) {
        repeats.emplace_back(grad, state.grad);
      } else {
        state.grad = grad;
      }
    }
    flush("output_grads", copies);
    for (const auto& [part, sum] : repeats) draft_.add("output_grads", op::copy(part, {sum, true}));
  }

  void backward() {
    op::CopyOut copies{addresses_};
    Index bytes = 0;
    for (int i = static_cast<int>(graph_.nodes().size()) - 1; i >= 0; --i) {
      if (draft_.nodes[i].grad && draft_.nodes[i].wants_grad) add_backward(draft_, i);
      // The owner comes before all other users of a matrix, so by now they have all added to its gradient.
      for (std::size_t index = 0; index < draft_.parameters.size(); ++index) {
        const Draft::ParameterState& state = draft_.parameters[index];
        const Port& port = port_of_parameter(index);
        if (graph_.parameters()[index].owner != i || !port.grad) continue;
        include(copies, or_zeros(state.grad, state.values), port, *port.grad, slot_of_parameter(index));
        bytes += tensors_[state.values].bytes();
      }
      if (bytes < kGradientBytesInAGroup && i > 0) continue;
      flush("parameter_grads", copies, Stream::kSums);
      bytes = 0;
    }
  }

  void give_input_grads() {
    op::CopyOut copies{addresses_};
    for (std::size_t i = 0; i < ports_.inputs.size(); ++i) {
      const Port& port = ports_.inputs[i];
      const Draft::NodeState& state = draft_.nodes[places_.inputs[i]];
      if (port.grad) include(copies, or_zeros(state.grad, state.value), port, *port.grad, static_cast<Index>(i));
    }
    flush("input_grads", copies);
  }

  // Of values that no output with a gradient depends on.
  Tensor or_zeros(Tensor grad, Tensor values) {
    const TensorInfo& info = tensors_[values];
    return grad ? grad : draft_.add_zeros(info.rows, info.cols, info.dtype, Stream::kMain);
  }

  // There is no step counter here, so every call would draw the same ones.
  void refuse_random_numbers() const {
    for (const Op& op : draft_.program.ops) {
      const auto is_clock = [&](const Use& use) { return use.tensor.id == draft_.clock.id; };
      if (std::ranges::any_of(op.operands().uses, is_clock))
        throw ConfigError(op.label, ": a subnet cannot draw random numbers; pass them in as an input");
    }
  }

  Draft& draft_;
  const Graph& graph_;
  Tensors& tensors_;
  const Ports& ports_;
  const Places& places_;
  Tensor addresses_;
};

}  // namespace

Program make_subnet_program(const Graph& graph, const Ports& ports, DType storage, Context& context,
                            const NVMatrix& addresses, Fusion fusion, Backend backend) {
  if (ports.inputs.empty() || ports.inputs.front().values.sizes.empty())
    throw ConfigError("a subnet needs an input, with the cases on its first axis");
  const PlanKey key{.mode = Mode::kTrain, .cases = ports.inputs.front().values.sizes.front(), .views = {}, .due = {}};
  require_batch_size(key.cases);
  const Places places(graph, ports);
  const Wishes wishes = wishes_of(graph, ports, places);
  Context host(Device::cpu());
  NetMemory memory = NetMemory::without_parameters(graph, storage, host);
  const auto make = [&] {
    Draft draft(graph, memory, context, key, &wishes);
    SubnetPlanner(draft, ports, places, addresses).plan();
    return std::move(draft.program);
  };
  const bool only_predicts =
      std::ranges::none_of(ports.outputs, [](const Port& port) { return port.grad.has_value(); });
  return few_cases::fused_in_best_layout(make, key.cases, only_predicts, fusion, backend);
}

Index find_pause(const Program& program) {
  const auto is_pause = [](const Op& op) { return op.as<op::Pause>() != nullptr; };
  return std::ranges::find_if(program.ops, is_pause) - program.ops.begin();
}

}  // namespace convnet
