// The neurons that only clamp: none, a ReLU and a bounded ReLU. On bfloat16 they need neither widening nor a branch.
#pragma once

#include <cmath>

#include "cudaconv/neuron.h"
#include "nvmatrix/kernel/pairs.h"

namespace cudaconv {

class Clamp {
 public:
  using Pair = nvmatrix::kernel::Pair;

  static constexpr NVMATRIX_HD bool is(Neuron::Kind kind) {
    return kind == Neuron::Kind::kIdent || kind == Neuron::Kind::kRelu || kind == Neuron::Kind::kBoundedRelu;
  }

  explicit Clamp(const Neuron& neuron = {})
      : least_(both(neuron.kind == Neuron::Kind::kIdent ? -HUGE_VAL : 0)),
        most_(both(neuron.kind == Neuron::Kind::kBoundedRelu ? neuron.a : HUGE_VAL)) {}

  template <class Words>
  NVMATRIX_HD Words apply(Words values) const {
    for (Pair& pair : values.word)
      pair = nvmatrix::kernel::smaller_pair(nvmatrix::kernel::larger_pair(pair, least_), most_);
    return values;
  }

  /// The gradients where the neuron's inputs are within its bounds, and zeros.
  template <class Words>
  NVMATRIX_HD Words pull_back(const Words& inputs, Words grads) const {
    using nvmatrix::kernel::greater_mask;
    NVMATRIX_UNROLL
    for (std::size_t i = 0; i < sizeof(Words) / sizeof(Pair); ++i)
      grads.word[i] &= greater_mask(inputs.word[i], least_) & greater_mask(most_, inputs.word[i]);
    return grads;
  }

 private:
  static Pair both(double value) {
    return nvmatrix::kernel::to_bfloat16_pair(static_cast<float>(value), static_cast<float>(value));
  }

  Pair least_, most_;
};

}  // namespace cudaconv
