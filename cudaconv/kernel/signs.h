// A ReLU's mask as bits: a byte for each pack, in the order of the packs, with a bit for each positive value.
#pragma once

#include "nvmatrix/kernel/pairs.h"

namespace cudaconv {

/// Of a pack of bfloat16.
NVMATRIX_HD unsigned signs_of(const nvmatrix::kernel::Texel& values) {
  using namespace nvmatrix::kernel;
  const auto bytes = [&](int i) {
    return pick_bytes<0x6420>(greater_mask(values.word[i], 0), greater_mask(values.word[i + 1], 0));
  };
  return ((bytes(0) & 0x08040201U) | (bytes(2) & 0x80402010U)) * 0x01010101U >> 24;
}

/// The values whose bit is set, and zeros. Only the lowest byte of `signs` counts.
NVMATRIX_HD nvmatrix::kernel::Texel masked_by_signs(nvmatrix::kernel::Texel values, unsigned signs) {
  using nvmatrix::kernel::pick_bytes;
  NVMATRIX_UNROLL
  for (std::size_t i = 0; i < 2; ++i) {
    const std::uint32_t spread = (signs >> 4 * i & 0xfU) * 0x10204080U;  // to each byte's top bit
    values.word[2 * i] &= pick_bytes<0x9988>(spread, 0);
    values.word[2 * i + 1] &= pick_bytes<0xbbaa>(spread, 0);
  }
  return values;
}

}  // namespace cudaconv
