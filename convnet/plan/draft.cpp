#include "convnet/plan/draft.h"

#include <algorithm>

#include "convnet/ops/matrix.h"

namespace convnet {

Draft::Draft(const Graph& net, NetMemory& net_memory, Context& main, const PlanKey& plan_key, const Wishes* wishes)
    : graph(net),
      memory(net_memory),
      context(main),
      key(plan_key),
      nodes(net.nodes().size()),
      clock(program.tensors.add(memory.clock.slice_cols(0, offsetof(Clock, halt)))),
      halt(program.tensors.add(memory.clock.slice_cols(offsetof(Clock, halt), sizeof(Clock)))),
      case_sources(program.tensors.add(memory.case_sources)),
      rates(program.tensors.add(memory.rates)),
      wishes_(wishes) {
  choose_dtypes();
  wishes_ != nullptr ? place_parameters_in_arena() : bind_parameters();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = graph.nodes()[i];
    bool wanted = std::ranges::any_of(node.inputs, [&](int input) { return nodes[input].wants_grad; });
    for (int index = 0; index < std::ssize(node.parameters); ++index) wanted = wanted || learns(node, index);
    nodes[i].wants_grad = wanted || (wishes_ != nullptr && std::ranges::count(wishes_->input_grads, i) > 0);
  }
}

// From the last node back, since a node's type can follow from what its consumers want.
void Draft::choose_dtypes() {
  struct Demand {
    bool storage = false, wide = false, labels = false;
  };
  std::vector<Demand> demands(nodes.size());
  if (wishes_ != nullptr) {
    for (const int output : wishes_->outputs) demands.at(output).storage = true;
  }
  for (Index i = std::ssize(nodes) - 1; i >= 0; --i) {
    const Node& node = graph.nodes()[i];
    const LayerInfo& info = node.info();
    const Demand& demand = demands[i];
    const bool is_data = node.inputs.empty();
    const bool wide = info.output_kind == OutputKind::kWide || (is_data && (demand.wide || demand.labels)) ||
                      (info.output_kind == OutputKind::kWideIfWanted && !demand.storage);
    nodes[i].dtype = wide ? real_dtype(memory.storage) : memory.storage;
    if (is_data && demand.labels && !demand.wide && !demand.storage) nodes[i].dtype = DType::kInt32;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const InputKind kind = slot < info.input_kinds.size() ? info.input_kinds[slot] : InputKind::kStorage;
      Demand& of_input = demands[node.inputs[slot]];
      const bool wants_wide = kind == InputKind::kWide || (kind == InputKind::kLikeOutput && wide);
      (kind == InputKind::kLabels ? of_input.labels : wants_wide ? of_input.wide : of_input.storage) = true;
    }
  }
}

void Draft::bind_parameters() {
  for (std::size_t i = 0; i < memory.parameters.size(); ++i) {
    ParameterMemory& stored = memory.parameters[i];
    ParameterState& state = parameters.emplace_back();
    const ParameterSpec& spec = *graph.parameters()[i].spec;
    const ParameterLayout layout(graph, graph.parameters()[i], memory.storage);
    bool is_wanted = layout.accumulator && !spec.rate.frozen();
    for (std::size_t place = i; place < key.due.size(); place += graph.parameters().size())
      is_wanted = is_wanted || key.due[place];
    state.learns = !spec.is_statistic && (key.mode == Mode::kGradient || (key.mode == Mode::kTrain && is_wanted));
    const auto bind = [&](const NVMatrix& matrix, DType dtype) {
      return stored.values.size() > 0 ? program.tensors.add(matrix)
                                      : program.tensors.add(layout.rows, layout.cols, dtype);
    };
    const bool takes_average = stored.average.size() > 0 && (key.mode == Mode::kTest || key.mode == Mode::kFeatures);
    state.values = bind(takes_average ? stored.average : stored.values, real_dtype(memory.storage));
    if (layout.narrow) state.narrow = bind(takes_average ? stored.narrow_average : stored.narrow, memory.storage);
    const NVMatrix& lasting = key.mode == Mode::kGradient ? stored.probe : stored.accumulator;
    state.grad_lasts = lasting.size() > 0;
    if (state.grad_lasts) state.grad = program.tensors.add(lasting);
  }
  for (const Node& node : graph.nodes()) {
    for (std::size_t i = 0; key.mode == Mode::kTrain && i < node.parameters.size(); ++i) {
      ParameterState& state = parameters[node.parameters[i]];
      const ParameterSpec& use = node.info().parameters[i];
      // A norm must be of the plain gradient, so a clipped sum takes the rate of its update.
      const bool spans_rates = state.grad_lasts && memory.step_options.clip == 0;
      const bool rates_differ = spans_rates || use.rate != graph.parameters()[node.parameters[i]].spec->rate;
      const bool is_classic = graph.parameters()[node.parameters[i]].spec->optimizer.kind == Optimizer::Kind::kSgd;
      if (rates_differ && is_classic && keeps_own_rate(node, use)) state.grad_has_rate = true;
    }
  }
}

void Draft::place_parameters_in_arena() {
  for (std::size_t i = 0; i < graph.parameters().size(); ++i) {
    const ParameterLayout layout(graph, graph.parameters()[i], memory.storage);
    ParameterState& state = parameters.emplace_back();
    state.learns = wishes_->learns.at(i);
    state.values = program.tensors.add(layout.rows, layout.cols, real_dtype(memory.storage));
    if (layout.narrow) state.narrow = program.tensors.add(layout.rows, layout.cols, memory.storage);
  }
}

bool Draft::learns(const Node& node, int index) const {
  return parameters[node.parameters.at(index)].learns &&
         (key.mode == Mode::kGradient || wishes_ != nullptr || !node.info().parameters.at(index).rate.frozen());
}

Op& Draft::add(std::string label, Op op, Stream stream) {
  op.label = std::move(label);
  op.node = author_.node;
  op.stream = stream;
  return (author_.is_elsewhere ? thrown_away_ : program.ops).emplace_back(std::move(op));
}

Tensor Draft::add_zeros(Index rows, Index cols, DType dtype, Stream stream) {
  const Tensor zeros = program.tensors.add(rows, cols, dtype);
  add("zero", op::Zero{zeros}, stream);
  return zeros;
}

Tensor Draft::part_of(Tensor tensor, CaseRange columns, DType dtype) {
  const TensorInfo& info = program.tensors[tensor];
  if (columns.count == info.cols && dtype == info.dtype) return tensor;
  if (author_.is_elsewhere) return program.tensors.add(info.rows, columns.count, dtype);
  Tensor& part = copies_[{tensor.id, columns.first, columns.count, dtype}];
  if (part) return part;
  part = program.tensors.add(info.rows, columns.count, dtype);
  add("copy", op::TakeColumns{tensor, columns.first, part});
  return part;
}

Target Draft::parameter_grad(int parameter) {
  ParameterState& state = parameters.at(parameter);
  if (author_.is_elsewhere) return {program.tensors.add_like(state.values)};
  if (state.grad) return {state.grad, true};
  state.grad = program.tensors.add_like(state.values);
  return {state.grad, false};
}

Index Draft::rate_column(int parameter) const {
  const Parameter& owned = graph.parameters().at(parameter);
  return memory.rate_columns[owned.owner] + (owned.spec - graph.nodes()[owned.owner].info().parameters.data());
}

// Two streams in turn, so that one layer's update does not hold up the next layer's gradient.
Stream Draft::stream_of(int parameter) const {
  if (graph.parameters().at(parameter).spec->is_bias) return Stream::kSums;
  return matrices_before(parameter) % 2 == 0 ? Stream::kEvenWeights : Stream::kOddWeights;
}

Stream Draft::chain_stream_of(int parameter) const {
  return static_cast<Stream>(static_cast<int>(Stream::kFirstOfChains) + matrices_before(parameter) % kChainStreams);
}

int Draft::matrices_before(int parameter) const {
  return static_cast<int>(std::count_if(graph.parameters().begin(), graph.parameters().begin() + parameter,
                                        [](const Parameter& other) { return !other.spec->is_bias; }));
}

}  // namespace convnet
