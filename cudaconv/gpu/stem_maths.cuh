// The arithmetic of a Stem that its kernels on all back ends share.
#pragma once

#include "cudaconv/kernel/normalising.h"

namespace cudaconv::stem_maths {

inline constexpr int kPoolSide = 3;

/// To be flipped in the weights and outputs of a thread's row. A filter whose scale is negative is negated, so that
/// the batch norm keeps the order of its values.
__device__ inline Pair sign_of(float scale) { return scale < 0 ? 0x80008000U : 0; }

/// A batch norm's backward pass for one filter, whose outputs have been multiplied by its sign. The gain is left for
/// the finished sums.
struct FilterGradient {
  __device__ FilterGradient(const NormalisingRef& norm, const Ref<float>& corrections, int filter)
      : clamp(norm.clamp()) {
    const NormalisingRef::Channel own = norm.channel(filter);
    sign = sign_of(own.scale);
    gain = own.gain();
    const float mean_grad = corrections.get(0, filter), spread_grad = corrections.get(1, filter);
    slope = sign != 0 ? spread_grad : -spread_grad;
    offset = own.mean * spread_grad - mean_grad;
    clamp = clamp.before(
        [&](Pair output) { return narrow(own.normalised(widen<BFloat16>(Words<1>{{output ^ sign}}))).word[0]; });
  }

  Pair sign;
  float gain;
  float slope, offset;  // of what the batch's statistics add to an output's gradient
  Clamp clamp;
};

/// sum + values where the argmax is `place`. It is the first or second pair of the four `argmax` bytes.
__device__ __forceinline__ Pair add_if_won(Pair sum, Pair values, std::uint32_t argmax, int pair, int place) {
  constexpr unsigned kExponent = 0x40;  // above a place's byte, which makes it a normal number
  const Pair places = pair == 0 ? pick_bytes<0x4140>(argmax, kExponent) : pick_bytes<0x4342>(argmax, kExponent);
  const Pair wanted = (kExponent << 8 | place) * 0x10001U;
#if __CUDA_ARCH__ >= 900
  // One instruction less than a mask and a sum.
  asm("{ .reg .b32 won; set.eq.bf16x2.bf16x2 won, %2, %3; fma.rn.bf16x2 %0, %1, won, %0; }"
      : "+r"(sum)
      : "r"(values), "r"(places), "r"(wanted));
  return sum;
#else
  return add_pairs(sum, values & ~pick_bytes<0xbb99>((places ^ wanted) + 0x7fff7fffU, 0));
#endif
}

}  // namespace cudaconv::stem_maths
