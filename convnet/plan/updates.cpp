#include "convnet/plan/updates.h"

namespace convnet {
namespace {

op::MuonUpdate muon_update(Draft& draft, const op::Update& update, Tensor gradient) {
  Tensors& tensors = draft.program.tensors;
  const TensorInfo& weights = tensors[update.values];
  const Index side = std::min(weights.rows, weights.cols);
  const auto space = [&](Index rows, Index cols) { return tensors.add(rows, cols, draft.memory.storage); };
  return {.update = update,
          .gradient = gradient,
          .step = space(weights.rows, weights.cols),
          .next_step = space(weights.rows, weights.cols),
          .gram = space(side, side),
          .polynomial = space(side, side),
          .norms = tensors.add(1, 2, weights.dtype)};
}

}  // namespace

Tensor gradient_for_update(Draft& draft, int parameter) {
  Draft::ParameterState& state = draft.parameters[parameter];
  const NVMatrix& values = draft.memory.parameters[parameter].values;
  // With no gradient, decay and momentum still act.
  if (!state.grad)
    state.grad = draft.add_zeros(values.rows(), values.cols(), values.dtype(), draft.stream_of(parameter));
  return state.grad;
}

void add_update(Draft& draft, int index, int pass, double cases, Stream stream) {
  const Parameter& parameter = draft.graph.parameters()[index];
  const ParameterSpec& spec = *parameter.spec;
  Draft::ParameterState& state = draft.parameters[index];
  const ParameterMemory& memory = draft.memory.parameters[index];
  const Tensor gradient = gradient_for_update(draft, index);
  const op::Update update{.settings = {spec.optimizer, 1 / cases, state.grad_has_rate, state.grad_lasts},
                          .rate = draft.rate(draft.rate_column(index)),
                          .halt = draft.halt,
                          .values = state.values,
                          .increments = draft.program.tensors.add(memory.increments),
                          .narrow = state.narrow};
  const std::string label = parameter.name + ".update";
  if (spec.optimizer.is_sgd()) {
    draft.add(label, op::SgdUpdate{update, gradient}, stream);
  } else if (spec.optimizer.kind == Optimizer::Kind::kAdamW) {
    const UpdateCount count{draft.graph.passes(), pass, parameter.period};
    draft.add(label, op::AdamWUpdate{update, count, gradient, draft.program.tensors.add(memory.squares)}, stream);
  } else {
    draft.add(label, muon_update(draft, update, gradient), stream);
  }
  if (!state.grad_lasts) state.grad = {};
  if (spec.constraint.active())
    draft.add(parameter.name + ".constrain", op::Constrain{spec.constraint, state.values, state.narrow}, stream);
}

}  // namespace convnet
