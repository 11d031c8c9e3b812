#include "convnet/ops/batch_norm.h"

#include "cudaconv/batch_norm_parts.h"

namespace convnet::op {
namespace {

cudaconv::BatchNormInputs inputs_of(const Launch& on, const Normalisation& by, Tensor x) {
  return {on[x], on.optional(by.scales), on[by.biases]};
}

step::Neuron neuron_of(const Result& result) {
  const auto* neuron = find_step<step::Neuron>(result.after);
  return neuron != nullptr ? *neuron : step::Neuron{};
}

std::optional<cudaconv::Normalising> addends_norm(const Launch& on, const BatchNormApply& apply) {
  return apply.of_addend.moments ? std::optional(on.normalising(apply.of_addend, {})) : std::nullopt;
}

step::NormNeuronGrad neuron_grad_of(const Source& source) {
  const auto* grad = find_step<step::NormNeuronGrad>(source.before);
  return grad != nullptr ? *grad : step::NormNeuronGrad{};
}

}  // namespace

void BatchNormSums::run(const Launch& on) const {
  batch_norm_sums(on.context, image, on[x], on[sums], on[shifts], strips);
}

Operands BatchNormFinish::statistics() const {
  if (norm.statistics == cudaconv::Statistics::kOfBatchAndStored) return {InOut(means), InOut(variances)};
  return {In(means), In(variances)};
}

void BatchNormFinish::run(const Launch& on) const {
  batch_norm_finish(on.context, norm, cases, on.optional(sums), on.optional(shifts), on[means], on[variances],
                    on[moments]);
}

void BatchNormApply::run(const Launch& on) const {
  const step::Neuron last = neuron_of(y);
  const auto other = addends_norm(on, *this);
  batch_norm_apply(on.context, {.image = by.image, .neuron = last.neuron}, inputs_of(on, by, x), on.addend(y), on[y],
                   {&on[by.moments], on.optional(last.signs)}, other ? &*other : nullptr, strips);
}

void BatchNorm::run(const Launch& on) const {
  const step::Neuron last = neuron_of(apply.y);
  const auto other = addends_norm(on, apply);
  cudaconv::BatchNorm norm = finish.norm;
  norm.image = apply.by.image;
  norm.neuron = last.neuron;
  batch_norm_forward(on.context, norm, inputs_of(on, apply.by, apply.x), on[finish.means], on[finish.variances],
                     on.addend(apply.y), on[apply.y], {&on[finish.moments], on.optional(last.signs)},
                     other ? &*other : nullptr, apply.strips);
}

void BatchNormGradSums::run(const Launch& on) const {
  const step::NormNeuronGrad grad = neuron_grad_of(dy);
  batch_norm_grad_sums(on.context, {.image = by.image, .neuron = grad.neuron}, inputs_of(on, by, x),
                       {&on[by.moments], on.optional(grad.signs)}, on[dy], on[sums], strips);
}

void BatchNormGradFinish::run(const Launch& on) const {
  batch_norm_grad_finish(
      on.context, norm, cases, on[sums], on[moments],
      {.scales = on.optional(dscales), .biases = on.optional(dbiases), .accumulate_parameters = accumulates()},
      on[corrections]);
}

void BatchNormGradApply::run(const Launch& on) const {
  batch_norm_grad_apply(on.context, {by.image}, inputs_of(on, by, x), {&on[by.moments]}, on[dy], on[corrections],
                        {.x = &on[dx], .x_addend = on.addend(dx)}, strips);
}

void BatchNormGrad::run(const Launch& on) const {
  const auto [neuron, signs, kept] = neuron_grad_of(dy);
  cudaconv::BatchNorm norm = finish.norm;
  norm.image = by.image;
  norm.neuron = neuron;
  batch_norm_backward(on.context, norm, inputs_of(on, by, x), {&on[by.moments], on.optional(signs)}, on[dy],
                      {.x = on.optional(dx),
                       .residual = on.optional(kept),
                       .scales = on.optional(finish.dscales),
                       .biases = on.optional(finish.dbiases),
                       .accumulate_parameters = finish.accumulates(),
                       .x_addend = on.addend(dx)},
                      strips);
}

}  // namespace convnet::op
