// Maths on two bfloat16 numbers in one word, without widening them. The results are those of widening, computing and
// rounding, which is what is done where the instructions are missing.
#pragma once

#include "nvmatrix/kernel/math.h"
#include "nvmatrix/kernel/pack.h"

namespace nvmatrix::kernel {

using Pair = std::uint32_t;

NVMATRIX_HD float low_of(Pair pair) { return bit_cast<float>(pair << 16); }
NVMATRIX_HD float high_of(Pair pair) { return bit_cast<float>(pair & 0xffff0000U); }
NVMATRIX_HD Pair mask_of(bool low, bool high) { return (low ? 0xffffU : 0) | (high ? 0xffff0000U : 0); }
NVMATRIX_HD Pair select_halves(Pair mask, Pair if_set, Pair if_clear) { return (if_set & mask) | (if_clear & ~mask); }

// `first` is the first architecture that has the instruction.
#ifdef __CUDA_ARCH__
#define NVMATRIX_ON_PAIRS(first, instruction, a, b, elsewhere)       \
  if constexpr (__CUDA_ARCH__ >= (first)) {                          \
    Pair result;                                                     \
    asm(instruction " %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b)); \
    return result;                                                   \
  } else {                                                           \
    return elsewhere;                                                \
  }
#else
#define NVMATRIX_ON_PAIRS(first, instruction, a, b, elsewhere) return elsewhere
#endif

/// All ones in each half where the comparison holds.
NVMATRIX_HD Pair greater_mask(Pair a, Pair b) {
  NVMATRIX_ON_PAIRS(900, "set.gt.u32.bf16x2", a, b, mask_of(low_of(a) > low_of(b), high_of(a) > high_of(b)));
}

/// It also holds where either is NaN.
NVMATRIX_HD Pair not_at_most_mask(Pair a, Pair b) {
  NVMATRIX_ON_PAIRS(900, "set.gtu.u32.bf16x2", a, b, ~mask_of(low_of(a) <= low_of(b), high_of(a) <= high_of(b)));
}

NVMATRIX_HD Pair add_pairs(Pair a, Pair b) {
  NVMATRIX_ON_PAIRS(900, "add.rn.bf16x2", a, b, to_bfloat16_pair(low_of(a) + low_of(b), high_of(a) + high_of(b)));
}

NVMATRIX_HD Pair larger_pair(Pair a, Pair b) {
  NVMATRIX_ON_PAIRS(800, "max.NaN.bf16x2", a, b,
                    select_halves(greater_mask(a, b) | mask_of(is_nan(low_of(a)), is_nan(high_of(a))), a, b));
}

NVMATRIX_HD Pair smaller_pair(Pair a, Pair b) {
  NVMATRIX_ON_PAIRS(800, "min.NaN.bf16x2", a, b,
                    select_halves(greater_mask(b, a) | mask_of(is_nan(low_of(a)), is_nan(high_of(a))), a, b));
}

NVMATRIX_HD Pair rectify_pair(Pair a) { return larger_pair(a, 0); }

#undef NVMATRIX_ON_PAIRS

/// Bytes of `low` (0 to 3) and `high` (4 to 7), as named by the hexadecimal digits of kChoice, lowest first. Adding 8
/// to a digit gives all ones or all zeros, by that byte's top bit.
template <unsigned kChoice>
NVMATRIX_HD std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high) {
  std::uint32_t result = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "n"(kChoice));
#else
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned digit = kChoice >> 4 * i;
    const std::uint32_t byte = ((digit & 4) != 0 ? high : low) >> 8 * (digit & 3) & 0xff;
    result |= ((digit & 8) == 0 ? byte : (byte >> 7) * 0xff) << 8 * i;
  }
#endif
  return result;
}

}  // namespace nvmatrix::kernel
