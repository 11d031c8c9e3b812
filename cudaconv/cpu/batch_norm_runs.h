// One channel of a batch norm of float32 on the CPU, in loops that the compiler can vectorise. The terms and their
// order are those of the jobs in batch_norm.cu and batch_norm_grad.cu. Any operand that those can do without may be
// null.
#pragma once

#include "cudaconv/kernel/channel_job.h"
#include "cudaconv/kernel/normalising.h"

namespace cudaconv {

struct ChannelRun {
  ChannelRun(const ChannelPacks& all, int c, const NormalisedChannel<float>& own, const Texel* images)
      : packs(all), channel(own), start(all.texel(c, 0)), x(in(images)) {}

  const ChannelPacks& packs;
  const NormalisedChannel<float>& channel;
  Index start;  // in packs
  const float* x;

  /// The channel's part of a job's array.
  const float* in(const Texel* array) const {
    return array != nullptr ? reinterpret_cast<const float*>(array + start) : nullptr;
  }
  float* in(Texel* array) const { return array != nullptr ? reinterpret_cast<float*>(array + start) : nullptr; }
  std::uint8_t* in(std::uint8_t* signs) const { return signs != nullptr ? signs + start : nullptr; }

  /// Of x - mean, and of its square.
  Sums<double> sums() const;
  void normalise(const float* residual, const Neuron& neuron, float* y, std::uint8_t* signs) const;

  /// It is dy itself, or lasts until this thread's next call.
  const float* grads_before(const Neuron& neuron, const std::uint8_t* signs, const float* dy) const;
  /// Of the gradients, and of their products with x - mean.
  Sums<double> grad_sums(const float* grads) const;
  void pull_back(const float* grads, const float* addend, float* residual_grad, float* dx) const;
};

}  // namespace cudaconv
