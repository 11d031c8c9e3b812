// Zeroes the end of a pack of bfloat16.
#pragma once

#include "nvmatrix/kernel/pairs.h"

namespace cudaconv {

/// A mask for that many of a pack's bytes.
NVMATRIX_HD nvmatrix::kernel::Texel first_bytes(int bytes) {
  nvmatrix::kernel::Texel mask;
  NVMATRIX_UNROLL
  for (int i = 0; i < 4; ++i) mask.word[i] = nvmatrix::kernel::mask_of(bytes > 4 * i, bytes > 4 * i + 2);
  return mask;
}

NVMATRIX_HD nvmatrix::kernel::Texel masked(nvmatrix::kernel::Texel values, const nvmatrix::kernel::Texel& mask) {
  NVMATRIX_UNROLL
  for (int i = 0; i < 4; ++i) values.word[i] &= mask.word[i];
  return values;
}

}  // namespace cudaconv
