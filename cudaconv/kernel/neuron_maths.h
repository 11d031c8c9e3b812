// A neuron as a kernel sees it. The kind is looked up once for a pack, so that the loop over its lanes has no branch.
#pragma once

#include "cudaconv/kernel/sink.h"
#include "cudaconv/neurons/registry.h"

namespace cudaconv {

/// The values as they would be after a store and a load.
template <class T, int kCount>
NVMATRIX_HD Pack<T, kCount> rounded(const Pack<T, kCount>& values) {
  return widen<T>(narrow(values));
}

/// Takes the gradients back through one of the registry's functions. Its outputs are made again if it needs those.
template <class Function, class T, int kCount>
NVMATRIX_HD void pull_back_from_inputs(const Function& function, Pack<T, kCount> saved, Pack<T, kCount>& grads) {
  constexpr Neuron kOwn{Function::kForm.kind};
  if constexpr (!kOwn.gradient_needs_input() && kOwn.kind != Neuron::Kind::kRelu) {
    NVMATRIX_UNROLL
    for (int i = 0; i < kCount; ++i) saved[i] = function.value(saved[i]);
    saved = rounded(saved);
  }
  NVMATRIX_UNROLL
  for (int i = 0; i < kCount; ++i) grads[i] = function.gradient(saved[i], grads[i]);
}

/// For values that are stored as T.
template <class T>
class NeuronMaths {
 public:
  using R = Real<T>;

  explicit NeuronMaths(const Neuron& neuron)
      : kind_(form_of(neuron.kind).kind), parameters_{static_cast<R>(neuron.a), static_cast<R>(neuron.b)} {}

  Neuron described() const { return {kind_, parameters_.a, parameters_.b}; }

  NVMATRIX_HD bool is(Neuron::Kind kind) const { return kind_ == kind; }

  template <int kCount>
  NVMATRIX_HD void apply(Pack<T, kCount>& values) const {
    neurons::Registry::with(kind_, parameters_, [&](const auto& function) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = function.value(values[i]);
    });
  }

  /// Takes the gradients back through it. `saved` is its input or output, as Neuron::gradient_needs_input() says.
  template <int kCount>
  NVMATRIX_HD void pull_back(const Pack<T, kCount>& saved, Pack<T, kCount>& grads) const {
    neurons::Registry::with(kind_, parameters_, [&](const auto& function) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) grads[i] = function.gradient(saved[i], grads[i]);
    });
  }

  // For inputs that a fused kernel has in its registers. They give what separate kernels would, which round in
  // between; a ReLU does not notice that.

  template <int kCount>
  NVMATRIX_HD void apply_fused(Pack<T, kCount>& values) const {
    if (!is(Neuron::Kind::kRelu)) values = rounded(values);
    apply(values);
  }

  template <int kCount>
  NVMATRIX_HD void pull_back_fused(const Pack<T, kCount>& inputs, Pack<T, kCount>& grads) const {
    neurons::Registry::with(kind_, parameters_, [&](const auto& function) {
      constexpr bool kIsRelu = std::remove_cvref_t<decltype(function)>::kForm.kind == Neuron::Kind::kRelu;
      pull_back_from_inputs(function, kIsRelu ? inputs : rounded(inputs), grads);
    });
  }

 private:
  Neuron::Kind kind_;
  neurons::Function<T> parameters_;
};

}  // namespace cudaconv
