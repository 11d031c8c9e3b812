#include "convnet/ops/launch.h"

namespace convnet {

cudaconv::Output Launch::output(const Result& result) const {
  const auto* mask = find_step<step::NeuronGrad>(result.after);
  return {(*this)[result],
          {.accumulate = result.accumulate,
           .rectify = find_step<step::Neuron>(result.after) != nullptr,
           .gate = mask != nullptr ? &(*this)[mask->saved] : nullptr}};
}

}  // namespace convnet
