#include "convnet/ops/steps.h"

#include <algorithm>

#include "convnet/ops/overloaded.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/neurons/forms.h"

namespace convnet {
namespace {

bool is_relu(const cudaconv::Neuron& neuron) { return neuron.kind == cudaconv::Neuron::Kind::kRelu; }

bool fits(const step::Neuron& it, Slot slot) {
  if (slot == Slot::kLateNeuron) return cudaconv::is_late_neuron(it.neuron.kind);
  if (it.kept) return false;
  switch (slot) {
    case Slot::kRelu: return is_relu(it.neuron) && !it.signs;
    case Slot::kReluWithSigns: return is_relu(it.neuron);
    case Slot::kPrologueNeuron: return cudaconv::fits_in_prologues(it.neuron.kind) && !it.signs;
    default: return slot == Slot::kNeuron;
  }
}

bool fits(const Step& each, Slot slot) {
  return std::visit(Overloaded{[](const step::ScaleShift&) { return false; },
                               [&](const step::Normalise&) { return slot == Slot::kNormalise; },
                               [&](const step::Sums&) { return slot == Slot::kSums; },
                               [&](const step::Add&) { return slot == Slot::kAdd; },
                               [&](const step::Neuron& it) { return fits(it, slot); },
                               [&](const step::NeuronGrad& it) {
                                 return slot == Slot::kReluMask
                                            ? is_relu(it.neuron)
                                            : slot == Slot::kLateNeuronGrad && cudaconv::is_late_neuron(it.neuron.kind);
                               },
                               [&](const step::SignMask&) { return slot == Slot::kSignMask; },
                               [&](const step::NormNeuronGrad&) { return slot == Slot::kNormNeuronGrad; },
                               [&](const step::NormGradSums&) { return slot == Slot::kNormGradSums; }},
                    each);
}

std::string name_of(const cudaconv::Neuron& neuron) { return std::string(cudaconv::form_of(neuron.kind).name); }

}  // namespace

bool fit(const Steps& steps, const Slots& slots) {
  auto free = slots.begin();
  for (const Step& each : steps) {
    free = std::find_if(free, slots.end(), [&](Slot slot) { return fits(each, slot); });
    if (free == slots.end()) return false;
    ++free;
  }
  return true;
}

Steps operator+(Steps first, const Steps& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string name_of(const Step& step) {
  return std::visit(
      Overloaded{[](const step::ScaleShift& it) -> std::string { return it.is_identity() ? "copy" : "scale_shift"; },
                 [](const step::Normalise&) -> std::string { return "normalise"; },
                 [](const step::Sums&) -> std::string { return "sums"; },
                 [](const step::NormGradSums&) -> std::string { return "norm_grad_sums"; },
                 [](const step::Add&) -> std::string { return "add"; },
                 [](const step::SignMask&) -> std::string { return "sign_mask"; },
                 [](const step::Neuron& it) { return name_of(it.neuron); },
                 [](const step::NeuronGrad& it) { return name_of(it.neuron) + "_grad"; },
                 [](const step::NormNeuronGrad& it) { return name_of(it.neuron) + "_grad"; }},
      step);
}

}  // namespace convnet
