// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a pure function of a seed and a position,
// so that they do not depend on the device, the thread or the order of the draws.
#pragma once

#include <cmath>

#include "nvmatrix/dtype.h"

namespace nvmatrix::kernel {

struct RandomWords {
  std::uint32_t word[4];
};

NVMATRIX_HD RandomWords philox(std::uint64_t seed, RandomWords position) {
  auto key_low = static_cast<std::uint32_t>(seed);
  auto key_high = static_cast<std::uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53U} * position.word[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * position.word[2];
    position = {
        {static_cast<std::uint32_t>(second >> 32) ^ position.word[1] ^ key_low, static_cast<std::uint32_t>(second),
         static_cast<std::uint32_t>(first >> 32) ^ position.word[3] ^ key_high, static_cast<std::uint32_t>(first)}};
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return position;
}

/// The words for one place in one of a seed's independent streams. Each index counts modulo 2^32.
NVMATRIX_HD RandomWords random_words(std::uint64_t seed, Index stream, Index step, Index row, Index col) {
  return philox(seed, {{static_cast<std::uint32_t>(col), static_cast<std::uint32_t>(row),
                        static_cast<std::uint32_t>(step), static_cast<std::uint32_t>(stream)}});
}

/// Uniform on [0, 1), with the 24 bits that a float holds.
NVMATRIX_HD float to_uniform(std::uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

/// Uniform on 0..count-1.
NVMATRIX_HD int to_choice(std::uint32_t word, int count) { return static_cast<int>(std::uint64_t{word} * count >> 32); }

/// Standard normal, by Box and Muller's method. Devices agree on a double once it is rounded to float.
template <class R>
NVMATRIX_HD R to_normal(std::uint32_t first, std::uint32_t second) {
  const auto unit = static_cast<R>(0x1p-32);
  const auto turn = static_cast<R>(6.283185307179586);
  return std::sqrt(-2 * std::log((static_cast<R>(first) + 1) * unit)) * std::cos(static_cast<R>(second) * unit * turn);
}

}  // namespace nvmatrix::kernel
