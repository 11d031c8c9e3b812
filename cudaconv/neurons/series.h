// Functions of float32 that call nothing and have no branch, so that the CPU can take a vector of values at a time. A
// call to libm for each value would take longer than the convolution before it.
// Value is float or one of the compiler's vectors of it, and Bits as many unsigned integers.
#pragma once

#include <cstdint>
#include <numbers>

namespace cudaconv::neurons::series {

/// 2^n * exp(r), with |r| <= log(2) / 2 and Taylor's series for r. It is 0 below -87.7, and infinite over 88.4.
template <class Value, class Bits = std::uint32_t>
[[gnu::always_inline]] inline Value exp(Value x) {
  constexpr float kBias = 127, kRounder = 0x1.8p23F + kBias;  // adding it leaves n + kBias in the lowest bits
  constexpr float kLogHead = 0x1.62e4p-1F, kLogTail = static_cast<float>(std::numbers::ln2 - kLogHead);
  constexpr int kFractionBits = 23;
  const Value least = Value{} - 88, most = Value{} + 89;
  x = least > x ? least : x;
  x = most < x ? most : x;
  const Value rounded = x * std::numbers::log2e_v<float> + kRounder, n = rounded - kRounder;
  const Value r = x - n * kLogHead - n * kLogTail;
  const Value sum = 1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720))))));
  return sum * __builtin_bit_cast(Value, __builtin_bit_cast(Bits, rounded) << kFractionBits);
}

/// The normal distribution's share below x, by Abramowitz and Stegun's 26.2.17, which is within 1e-7.
template <class Value, class Bits = std::uint32_t>
[[gnu::always_inline]] inline Value normal_below(Value x) {
  constexpr float kPeak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const Value t = 1 / (1 + 0.2316419F * (x < 0 ? -x : x));
  const Value sum =
      t * (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const Value tail = kPeak * sum * exp<Value, Bits>(-x * x / 2);
  return x < 0 ? tail : 1 - tail;
}

}  // namespace cudaconv::neurons::series
