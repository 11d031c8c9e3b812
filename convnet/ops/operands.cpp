#include "convnet/ops/operands.h"

#include "convnet/ops/overloaded.h"

namespace convnet {

void Operands::add(Tensor tensor, Access access) {
  if (tensor) uses.push_back({tensor, access});
}

void Operands::add(const Target& target) { add(target, target.accumulate ? Access::kReadWrite : Access::kWrite); }

void Operands::add(const Source& input) {
  source = &input;
  add(input, Access::kRead);
  add(input.before);
}

void Operands::add(const Result& output) {
  result = &output;
  add(static_cast<const Target&>(output));
  add(output.after);
}

void Operands::add(const Step& each) {
  std::visit(Overloaded{[&](const step::ScaleShift& it) { add(it.bias, Access::kRead); },
                        [&](const step::Normalise& it) {
                          add(std::vector<In>{it.moments, it.scales, it.biases, it.variances});
                        },
                        [&](const step::Sums& it) { add(it.sums, Access::kWrite); },
                        [&](const step::NormGradSums& it) { add(Operands{Step(it.by), In(it.x), Out(it.sums)}); },
                        [&](const step::SignMask& it) { add(it.signs, Access::kRead); },
                        [&](const step::Add& it) { add(it.other, Access::kRead); },
                        [&](const step::Neuron& it) { add(std::vector<Out>{it.signs, it.kept}); },
                        [&](const step::NeuronGrad& it) { add(it.saved, Access::kRead); },
                        [&](const step::NormNeuronGrad& it) {
                          add(it.signs, Access::kRead);
                          add(it.kept, Access::kWrite);
                        }},
             each);
}

void Operands::add(const Operands& group) { uses.insert(uses.end(), group.uses.begin(), group.uses.end()); }

}  // namespace convnet
