#include "convnet/ops/pointwise.h"

namespace convnet::op {

bool Pointwise::is_copy() const {
  const auto* affine = std::get_if<step::ScaleShift>(&step);
  return affine != nullptr && affine->is_identity();
}

void Pointwise::run(const Launch& on) const {
  if (const auto* forward = std::get_if<step::Neuron>(&step)) {
    cudaconv::neuron_forward(on.context, forward->neuron, on[x], on.output(y));
  } else if (const auto* backward = std::get_if<step::NeuronGrad>(&step)) {
    cudaconv::neuron_backward(on.context, backward->neuron, on[backward->saved], on[x], on.output(y));
  } else {
    const auto& affine = std::get<step::ScaleShift>(step);
    cudaconv::affine(on.context, on[x], affine.scale, on.optional(affine.bias), on.output(y));
  }
}

}  // namespace convnet::op
