// Plain accesses to shared memory, by its 32-bit addresses.
#pragma once

#include "cudaconv/sm90/ptx/mbarrier.cuh"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv::sm90::ptx {

__device__ inline nvmatrix::kernel::Texel load_shared(SharedAddress address) {
  nvmatrix::kernel::Texel texel;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(texel.word[0]), "=r"(texel.word[1]), "=r"(texel.word[2]), "=r"(texel.word[3])
               : "r"(address)
               : "memory");
  return texel;
}

/// Sixteen bytes.
__device__ inline void zero_shared(SharedAddress address) {
  asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(address) : "memory");
}

/// A warp stores four 8x8 matrices of 16-bit elements, held as the sums are. Lane i names row i % 8 of matrix i / 8.
__device__ inline void store_matrices(SharedAddress row, std::uint32_t m0, std::uint32_t m1, std::uint32_t m2,
                                      std::uint32_t m3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m0), "r"(m1), "r"(m2),
               "r"(m3)
               : "memory");
}

/// Where a pack lies among 128-byte lines with the 128-byte swizzle, which frees both rows and columns of conflicts.
__device__ inline int swizzled(int line, int pack) { return line * 128 + (pack ^ line % 8) * 16; }

}  // namespace cudaconv::sm90::ptx
