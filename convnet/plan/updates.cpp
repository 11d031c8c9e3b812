#include "convnet/plan/updates.h"

namespace convnet {
namespace {

// The side results that every update has. Its result is the weights.
enum Sides : std::uint8_t { kGradient, kIncrements, kNarrow, kFirstOther };

UpdateStep step_of(const meaning::Update& rule, const OpCall& op) {
  return {rule.settings, {op.in(0), op.in(1), rule.rate_column}};
}

UpdateState state_of(const OpCall& op) { return {op.out(), op.side(kIncrements), op.optional_side(kNarrow)}; }

void make_muon(Draft& draft, const meaning::Update& rule, Op& update) {
  const TensorInfo& weights = draft.program.tensors.at(update.result.tensor.id);
  const DType dtype = draft.memory.storage;
  const Index side = std::min(weights.rows, weights.cols);
  for (int i = 0; i < 2; ++i)
    update.side_results.push_back(draft.program.add_tensor(weights.rows, weights.cols, dtype));
  for (int i = 0; i < 2; ++i) update.side_results.push_back(draft.program.add_tensor(side, side, dtype));
  update.side_results.push_back(draft.program.add_tensor(1, 2, weights.dtype));
  update.uses_blas = true;
  update.run = [rule](const OpCall& op) {
    const auto space = [&](int i) -> const NVMatrix& { return op.side(kFirstOther + i); };
    muon_update(op.context, step_of(rule, op), op.side(kGradient), state_of(op),
                {space(0), space(1), space(2), space(3), space(4)});
  };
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
  const meaning::Update rule{{spec.optimizer, 1 / cases, state.grad_has_rate, state.grad_lasts},
                             draft.rate_column(index)};
  Op& update =
      draft.add_plain(parameter.name + ".update", {state.values, true}, {draft.clock, draft.rates, draft.halt}, {});
  update.side_results = {gradient, draft.program.add_tensor(memory.increments), state.narrow};
  update.stream = stream;
  if (spec.optimizer.is_sgd()) {
    update.meaning = rule;
    update.run = [rule](const OpCall& op) {
      sgd_update(op.context, step_of(rule, op), op.side(kGradient), state_of(op));
    };
  } else if (spec.optimizer.kind == Optimizer::Kind::kAdamW) {
    update.side_results.push_back(draft.program.add_tensor(memory.squares));
    update.run = [rule, count = UpdateCount{draft.graph.passes(), pass, parameter.period}](const OpCall& op) {
      adamw_update(op.context, step_of(rule, op), count, op.side(kGradient), state_of(op), op.side(kFirstOther));
    };
  } else {
    make_muon(draft, rule, update);
  }
  if (!state.grad_lasts) state.grad = {};
  if (!spec.constraint.active()) return;
  Op& constraint = draft.add_plain(parameter.name + ".constrain", {state.values, true}, {}, [&spec](const OpCall& op) {
    constrain(op.context, spec.constraint, op.out(), op.optional_side(0));
  });
  constraint.side_results = {state.narrow};
  constraint.stream = stream;
}

}  // namespace convnet
