// Moving values between registers and shared memory, by its 32-bit addresses.
#pragma once

#include "cudaconv/sm80/ptx.cuh"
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

__device__ inline void store_shared(SharedAddress address, const nvmatrix::kernel::Texel& texel) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(texel.word[0]), "r"(texel.word[1]),
               "r"(texel.word[2]), "r"(texel.word[3])
               : "memory");
}

/// Sixteen bytes.
__device__ inline void zero_shared(SharedAddress address) {
  asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(address) : "memory");
}

__device__ inline std::uint32_t load_half_word(SharedAddress address) {
  std::uint32_t value = 0;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

__device__ inline void store_half_word(SharedAddress address, std::uint32_t value) {
  asm volatile("st.shared.u16 [%0], %1;" ::"r"(address), "h"(static_cast<std::uint16_t>(value)) : "memory");
}

/// A warp stores four 8x8 matrices of 16-bit elements, held as the sums are. Lane i names row i % 8 of matrix i / 8.
__device__ inline void store_matrices(SharedAddress row, const nvmatrix::kernel::Texel& m) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m.word[0]),
               "r"(m.word[1]), "r"(m.word[2]), "r"(m.word[3])
               : "memory");
}

__device__ inline nvmatrix::kernel::Texel load_matrices(SharedAddress row) {
  nvmatrix::kernel::Texel m;
  sm80::ptx::load_matrices<false>(row, m.word);
  return m;
}

/// max(0, value) of each, rounded to bfloat16. A NaN stays one.
__device__ inline std::uint32_t to_rectified_pair(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Where a pack lies among 128-byte lines with the 128-byte swizzle, which frees both rows and columns of conflicts.
__device__ inline int swizzled(int line, int pack) { return line * 128 + (pack ^ line % 8) * 16; }

}  // namespace cudaconv::sm90::ptx
