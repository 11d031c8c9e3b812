#include "convnet/plan/layer_pass.h"

#include "convnet/plan/routing.h"
#include "cudaconv/neuron.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/reduce.h"

namespace convnet {

LayerPass::LayerPass(Draft& draft, int node) : draft_(draft), index_(node), node_(draft.graph.nodes().at(node)) {}

bool LayerPass::training() const { return draft_.key.mode != Mode::kTest && draft_.key.mode != Mode::kFeatures; }
bool LayerPass::multiview() const { return !draft_.key.views.empty(); }
cudaconv::View LayerPass::view() const { return multiview() ? draft_.key.views.at(view_index()) : cudaconv::View{}; }
int LayerPass::view_index() const { return draft_.view_index; }
DType LayerPass::storage() const { return draft_.memory.storage; }
bool LayerPass::has_backward() const { return draft_.nodes[index_].wants_grad; }
Tensor LayerPass::output() const { return draft_.nodes[index_].value; }
Tensor LayerPass::output_grad() const { return draft_.nodes[index_].grad; }
bool LayerPass::wants_grad(int input) const { return draft_.nodes[node_.inputs.at(input)].wants_grad; }
bool LayerPass::learns(int parameter) const { return draft_.learns(node_, parameter); }
Tensor LayerPass::kept(int i) const { return draft_.nodes[index_].kept.at(i); }
Tensor LayerPass::keep(Tensor tensor) { return draft_.nodes[index_].kept.emplace_back(tensor); }
Tensor LayerPass::case_sources() const { return draft_.case_sources; }

Tensor LayerPass::input(int i) {
  const std::vector<InputKind>& kinds = node_.info().input_kinds;
  switch (i < std::ssize(kinds) ? kinds[i] : InputKind::kStorage) {
    case InputKind::kWide: return values_of(node_.inputs.at(i), real_dtype(storage()));
    case InputKind::kLikeOutput: return values_of(node_.inputs.at(i), draft_.nodes[index_].dtype);
    case InputKind::kLabels: return values_of(node_.inputs.at(i), DType::kInt32);
    default: return values_of(node_.inputs.at(i), storage());
  }
}

Tensor LayerPass::parameter(int i) const {
  const Draft::ParameterState& state = draft_.parameters[node_.parameters.at(i)];
  return state.narrow ? state.narrow : state.values;
}

Target LayerPass::input_grad(int i) { return grad_of(node_.inputs.at(i)); }

Tensor LayerPass::input_before(int i) {
  return values_of(draft_.graph.nodes()[node_.inputs.at(i)].inputs.at(0), real_dtype(storage()));
}

Target LayerPass::grad_before(int i) { return grad_of(draft_.graph.nodes()[node_.inputs.at(i)].inputs.at(0)); }

Tensor LayerPass::values_of(int node, DType dtype) {
  return as(fetch_values(draft_, node, draft_.nodes[index_].layout), dtype);
}

Target LayerPass::grad_of(int node) {
  Draft::NodeState& producer = draft_.nodes[node];
  const Index rows = draft_.graph.nodes()[node].info().output.size();
  if (producer.layout != draft_.nodes[index_].layout)
    return {partial_grads_.emplace_back(node, temporary(rows, storage())).second};
  if (producer.grad) return {producer.grad, true};
  producer.grad = temporary(rows, storage());
  return {producer.grad};
}

void LayerPass::finish() {
  for (const auto& [node, part] : partial_grads_) return_gradient(draft_, node, part, draft_.nodes[index_].layout);
  partial_grads_.clear();
}

Tensor LayerPass::temporary(Index rows, DType dtype) {
  return temporary(rows, draft_.columns(draft_.nodes[index_].layout), dtype);
}
Tensor LayerPass::temporary(Index rows, Index cols, DType dtype) {
  return draft_.program.add_tensor(rows, cols, dtype);
}
Tensor LayerPass::temporary_like(Tensor model) { return draft_.add_like(model); }

DType LayerPass::dtype_of(Tensor tensor) const { return draft_.program.tensors.at(tensor.id).dtype; }

Tensor LayerPass::as(Tensor tensor, DType dtype) {
  return draft_.part_of(tensor, {0, draft_.program.tensors.at(tensor.id).cols}, dtype);
}

Tensor LayerPass::constant(const NVMatrix& values, DType dtype) {
  return draft_.program.add_tensor(nvmatrix::clone(draft_.context, values, dtype));
}

RandomSource LayerPass::random(std::string_view stream_name) const {
  return {draft_.clock, random_stream(stream_name.empty() ? node_.name : stream_name),
          draft_.own(draft_.nodes[index_].layout).first};
}

Op& LayerPass::add(std::string_view label, Target result, std::vector<Tensor> inputs, Run run) {
  return draft_.add(concat(node_.name, '.', label), result, std::move(inputs), std::move(run));
}

void LayerPass::add_overwriting(std::string_view label, Target result, std::vector<Tensor> inputs, Run run) {
  const Tensor written = result.accumulate ? temporary_like(result.tensor) : result.tensor;
  add(label, {written}, std::move(inputs), std::move(run)).has_epilogue = false;
  if (result.accumulate) add_scaled(label, result, written, 1);
}

void LayerPass::add_scaled(std::string_view label, Target to, Tensor from, double scale) {
  Op& op = add(label, to, {from}, [scale](const OpCall& call) {
    cudaconv::affine(call.context, call.in(0), scale, nullptr, call.output());
  });
  if (scale == 1) op.meaning = meaning::Copy{};
}

Op& LayerPass::add_parameter_grad(std::string_view label, int parameter, std::vector<Tensor> inputs, Run run) {
  const int shared = node_.parameters.at(parameter);
  const bool at_rate = draft_.parameters[shared].grad_has_rate;
  const Target part =
      at_rate ? Target{temporary_like(draft_.parameters[shared].values)} : draft_.parameter_grad(shared);
  Op& op = add(label, part, std::move(inputs), std::move(run));
  op.has_epilogue = false;
  op.stream = draft_.stream_of(shared);
  if (at_rate) {
    const bool is_own = keeps_own_rate(node_, node_.info().parameters.at(parameter));
    const Index column = is_own ? draft_.memory.rate_columns[index_] + parameter : draft_.rate_column(shared);
    draft_
        .add_plain(
            concat(node_.name, ".at_rate"), draft_.parameter_grad(shared), {part.tensor, draft_.clock, draft_.rates},
            [column](const OpCall& call) {
              add_at_rate(call.context, call.in(0), {call.in(1), call.in(2), column}, call.out(), call.accumulates());
            })
        .stream = op.stream;
  }
  return op;
}

Target LayerPass::vector_grad(int parameter) {
  return learns(parameter) ? draft_.parameter_grad(node_.parameters.at(parameter)) : Target{};
}

void LayerPass::note_moved(int statistic) { draft_.parameters[node_.parameters.at(statistic)].has_moved = true; }

bool LayerPass::updates() const { return draft_.key.mode == Mode::kTrain; }

void LayerPass::add_cost(int numbers, std::vector<Tensor> inputs, Run run) {
  const Tensor per_case = temporary(numbers, real_dtype(storage()));
  const Index column = draft_.memory.cost_columns[index_];
  const Tensor sums = draft_.program.add_tensor(draft_.memory.cost_sums.slice_cols(column, column + numbers));
  draft_.add_plain(concat(node_.name, ".forward"), {per_case}, std::move(inputs), std::move(run)).stream =
      Stream::kSums;
  draft_
      .add_plain(concat(node_.name, ".sum"), {sums, true}, {per_case},
                 [](const OpCall& op) {
                   nvmatrix::reduce_rows(op.context, nvmatrix::Reduction::kSum, op.in(0), op.out(), true);
                 })
      .stream = Stream::kSums;
  if (!updates() || draft_.memory.world->communicates()) return;  // ranks check their sums together
  const auto check = [](const OpCall& op) { halt_unless_finite(op.context, op.in(0), op.in(1)); };
  draft_.add_plain(concat(node_.name, ".check"), {draft_.halt, true}, {draft_.clock, sums}, check).stream =
      Stream::kSums;
}

Tensor add_forward(Draft& draft, int node) {
  const Node& layer = draft.graph.nodes()[node];
  Draft::NodeState& state = draft.nodes[node];
  if (layer.cost() == nullptr)
    state.value = draft.program.add_tensor(layer.info().output.size(), draft.columns(state.layout), state.dtype);
  const Draft::Scope scope(draft, {node, draft.own(state.layout).count == 0});
  LayerPass pass(draft, node);
  layer.layer->forward(pass);
  return state.value;
}

void add_backward(Draft& draft, int node) {
  const Draft::Scope scope(draft, {.is_elsewhere = draft.own(draft.nodes[node].layout).count == 0});
  LayerPass pass(draft, node);
  draft.graph.nodes()[node].layer->backward(pass);
  pass.finish();
}

}  // namespace convnet
