#include "convnet/ops/steps.h"

#include <algorithm>

#include "convnet/ops/overloaded.h"
#include "cudaconv/neurons/forms.h"

namespace convnet {
namespace {

bool is_relu(const cudaconv::Neuron& neuron) { return neuron.kind == cudaconv::Neuron::Kind::kRelu; }

bool fits(const Step& each, Slot slot) {
  return std::visit(
      Overloaded{[](const step::ScaleShift&) { return false; }, [&](const step::Add&) { return slot == Slot::kAdd; },
                 [&](const step::Neuron& it) {
                   return slot == Slot::kNeuron || (slot == Slot::kRelu && is_relu(it.neuron) && !it.signs);
                 },
                 [&](const step::NeuronGrad& it) { return slot == Slot::kReluMask && is_relu(it.neuron); },
                 [&](const step::NormNeuronGrad&) { return slot == Slot::kNormNeuronGrad; }},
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
                 [](const step::Add&) -> std::string { return "add"; },
                 [](const step::Neuron& it) { return name_of(it.neuron); },
                 [](const step::NeuronGrad& it) { return name_of(it.neuron) + "_grad"; },
                 [](const step::NormNeuronGrad& it) { return name_of(it.neuron) + "_grad"; }},
      step);
}

}  // namespace convnet
