#include "convnet/plan/updates.h"

#include "convnet/ops/all_parameters.h"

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
    if (stream != Stream::kAfterNetwork) stream = draft.chain_stream_of(index);
    draft.add(label, muon_update(draft, update, gradient), stream);
  }
  if (!state.grad_lasts) state.grad = {};
  if (spec.constraint.active())
    draft.add(parameter.name + ".constrain", op::Constrain{spec.constraint, state.values, state.narrow}, stream);
}

void require_clippable(const Graph& graph, const Placement& placement) {
  for (const Parameter& parameter : graph.parameters()) {
    const int first = graph.parameters().front().owner;
    if (placement.ranks_of(parameter.owner) == placement.ranks_of(first)) continue;
    throw ConfigError("clipping needs all gradients on the same ranks, but the gpu= lists put '",
                      graph.nodes()[first].name, "' and '", graph.nodes()[parameter.owner].name, "' apart");
  }
  for (const Node& node : graph.nodes()) {
    for (std::size_t i = 0; i < node.parameters.size(); ++i) {
      const ParameterSpec& use = node.info().parameters[i];
      const ParameterSpec& owned = *graph.parameters()[node.parameters[i]].spec;
      if (use.rate != owned.rate && owned.optimizer.kind == Optimizer::Kind::kSgd && keeps_own_rate(node, use)) {
        throw ConfigError("clipping needs plain gradients, but layer '", node.name,
                          "' adds to shared weights at a rate of its own; give it the owner's, or sharedRate=owner");
      }
    }
  }
}

void add_clipped_updates(Draft& draft, const std::vector<DueUpdate>& updates, int pass) {
  if (updates.empty()) return;
  Tensors& tensors = draft.program.tensors;
  op::ClipGradients clip{draft.memory.step_options.clip};
  Index parts = 0;
  for (const auto& [parameter, cases] : updates) {
    const TensorInfo& gradient = tensors[clip.gradients.emplace_back(gradient_for_update(draft, parameter))];
    clip.scales.push_back(1 / cases);
    parts += norm_parts(gradient.rows, gradient.cols, gradient.dtype);
  }
  clip.space = tensors.add(1, parts + 1, DType::kFloat64);
  draft.add("clip", std::move(clip));
  for (const auto& [parameter, cases] : updates) add_update(draft, parameter, pass, cases, draft.stream_of(parameter));
}

void add_averaging(Draft& draft) {
  Tensors& tensors = draft.program.tensors;
  op::UpdateAverages averaging{draft.memory.step_options.ema, draft.clock, draft.halt};
  for (std::size_t i = 0; i < draft.parameters.size(); ++i) {
    const ParameterMemory& memory = draft.memory.parameters[i];
    const ParameterSpec& spec = *draft.graph.parameters()[i].spec;
    if (memory.average.size() == 0 || (spec.rate.frozen() && !spec.is_statistic)) continue;
    averaging.values.emplace_back(draft.parameters[i].values);
    averaging.averages.emplace_back(tensors.add(memory.average));
    averaging.narrow.emplace_back(memory.narrow_average.size() > 0 ? tensors.add(memory.narrow_average) : Tensor{});
  }
  if (!averaging.values.empty()) draft.add("average", std::move(averaging));
}

}  // namespace convnet
