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

  /// The one whose pull_back() at x is this one's at rising(x), for a function of pairs that never falls.
  template <class Rising>
  NVMATRIX_HD Clamp before(const Rising& rising) const {
    using nvmatrix::kernel::greater_mask;
    Clamp result = *this;
    result.least_ = edge(-kInfinity, [&](Pair x) { return greater_mask(rising(x), least_) != 0; });
    result.most_ = edge(kInfinity, [&](Pair x) { return greater_mask(most_, rising(x)) != 0; });
    return result;
  }

 private:
  static constexpr int kInfinity = 0x7f80;

  // The last number, coming from that end, for which `passes` is false. Numbers are counted outwards from zero.
  template <class Passes>
  static NVMATRIX_HD Pair edge(int outside, const Passes& passes) {
    const auto pair_at = [](int count) { return static_cast<Pair>(count < 0 ? 0x8000 - count : count) * 0x10001U; };
    int inside = -outside;
    while (outside - inside > 1 || inside - outside > 1) {
      const int middle = (outside + inside) / 2;
      (passes(pair_at(middle)) ? inside : outside) = middle;
    }
    return pair_at(outside);
  }

  static Pair both(double value) {
    return nvmatrix::kernel::to_bfloat16_pair(static_cast<float>(value), static_cast<float>(value));
  }

  Pair least_, most_;
};

}  // namespace cudaconv
