// A Normalising as a kernel on bfloat16 sees it.
#pragma once

#include "cudaconv/kernel/clamp.h"
#include "cudaconv/kernel/neuron_maths.h"
#include "cudaconv/normalising.h"

namespace cudaconv {

template <class T>
struct NormalisedChannel {
  using R = Real<T>;

  R mean, inverse_deviation, scale, bias;
  R mean_grad, spread_grad;  // what the batch's statistics take out of the gradient

  NVMATRIX_HD R gain() const { return scale * inverse_deviation; }

  // One rounding on the GPU, always: all kernels must agree on which side of a kink a value lies.
  template <int kCount>
  NVMATRIX_HD Pack<T, kCount> normalised(Pack<T, kCount> values) const {
#ifdef __CUDA_ARCH__
    for (R& value : values.lane) value = fma(value - mean, gain(), bias);
#else
    for (R& value : values.lane) value = (value - mean) * gain() + bias;
#endif
    return values;
  }

  /// From the gradient at the normalised values to that at x.
  template <int kCount>
  NVMATRIX_HD void pull_back(const Pack<T, kCount>& x, Pack<T, kCount>& grads) const {
    NVMATRIX_UNROLL
    for (int i = 0; i < kCount; ++i) grads[i] = gain() * (grads[i] - mean_grad - (x[i] - mean) * spread_grad);
  }
};

/// Pairs of two rows in turn, as the tensor cores hold them.
NVMATRIX_HD Texel normalised_rows(const NormalisedChannel<BFloat16> (&rows)[2], Texel values) {
  NVMATRIX_UNROLL
  for (int i = 0; i < 4; ++i)
    values.word[i] = narrow(rows[i % 2].normalised(widen<BFloat16>(Words<1>{values.word[i]}))).word[0];
  return values;
}

class NormalisingRef {
 public:
  using Channel = NormalisedChannel<BFloat16>;

  /// Null gives one that is false.
  explicit NormalisingRef(const Normalising* from) {
    if (from == nullptr) return;
    const Neuron& neuron = from->neuron;
    if (!fits_in_prologues(neuron.kind))
      throw OperandError("a prologue cannot apply the neuron ", form_of(neuron.kind).name);
    means_ = from->moments.data<float>();
    has_variances_ = from->variances != nullptr;
    spreads_ = has_variances_ ? from->variances->data<float>() : means_ + from->moments.stride();
    epsilon_ = static_cast<float>(from->epsilon);
    scales_ = from->scales != nullptr ? from->scales->data<float>() : nullptr;
    biases_ = from->biases.data<float>();
    kind_ = neuron.kind;
    parameters_ = {static_cast<float>(neuron.a), static_cast<float>(neuron.b)};
    clamp_ = Clamp(neuron);
  }

  NVMATRIX_HD explicit operator bool() const { return biases_ != nullptr; }

  NVMATRIX_HD Channel channel(int c) const { return finished(loaded(c)); }

  // The same in two halves, so that a kernel need not wait for the loads.

  NVMATRIX_HD Channel loaded(int c) const {
    return {means_[c], spreads_[c], scales_ != nullptr ? scales_[c] : 1, biases_[c], 0, 0};
  }

  NVMATRIX_HD Channel finished(Channel own) const {
#ifdef __CUDA_ARCH__
    if (has_variances_) own.inverse_deviation = rsqrtf(own.inverse_deviation + epsilon_);
#else
    if (has_variances_) own.inverse_deviation = 1 / std::sqrt(own.inverse_deviation + epsilon_);
#endif
    return own;
  }

  NVMATRIX_HD const Clamp& clamp() const { return clamp_; }

  template <int kWords, int kCount>
  NVMATRIX_HD void apply(const Channel& own, Words<kWords> (&values)[kCount]) const {
    NVMATRIX_UNROLL
    for (auto& each : values) each = narrow(own.normalised(widen<BFloat16>(each)));
    activate(values);
  }

  /// The neuron alone. kOnlyClamps leaves out the code for the others.
  template <bool kOnlyClamps = false, int kWords, int kCount>
  NVMATRIX_HD void activate(Words<kWords> (&values)[kCount]) const {
    if (kOnlyClamps || Clamp::is(kind_)) {
      NVMATRIX_UNROLL
      for (auto& each : values) each = clamp_.apply(each);
      return;
    }
    neurons::Modern::with(kind_, parameters_, [&](const auto& function) {
      NVMATRIX_UNROLL
      for (auto& each : values) {
        auto pack = widen<BFloat16>(each);
        for (float& value : pack.lane) value = function.value(value);
        each = narrow(pack);
      }
    });
  }

  /// Takes the gradients back through the neuron, whose inputs those are.
  template <bool kOnlyClamps = false, int kWords, int kCount>
  NVMATRIX_HD void pull_back(const Words<kWords> (&inputs)[kCount], Words<kWords> (&grads)[kCount]) const {
    if (kOnlyClamps || Clamp::is(kind_)) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) grads[i] = clamp_.pull_back(inputs[i], grads[i]);
      return;
    }
    neurons::Modern::with(kind_, parameters_, [&](const auto& function) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kCount; ++i) {
        auto pack = widen<BFloat16>(grads[i]);
        pull_back_from_inputs(function, widen<BFloat16>(inputs[i]), pack);
        grads[i] = narrow(pack);
      }
    });
  }

 private:
  const float* means_ = nullptr;
  const float* spreads_ = nullptr;  // inverse deviations, or variances
  bool has_variances_ = false;
  float epsilon_ = 0;
  const float* scales_ = nullptr;
  const float* biases_ = nullptr;
  Neuron::Kind kind_ = Neuron::Kind::kIdent;
  neurons::Function<BFloat16> parameters_{};
  Clamp clamp_;
};

}  // namespace cudaconv
