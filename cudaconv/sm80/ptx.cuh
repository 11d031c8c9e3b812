// The instructions of capability 8.0 that the engine uses. Addresses in shared memory are 32-bit offsets.
#pragma once

#include <cstdint>

namespace cudaconv::sm80::ptx {

/// Starts copying the first `bytes` of 16, and fills the rest with zeros.
__device__ inline void copy_async(std::uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}

/// The same for all 16 bytes, or none. The source is then not read, and may be anywhere.
__device__ inline void copy_or_zero(std::uint32_t target, const void* source, bool copies) {
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(target),
      "l"(source), "r"(static_cast<unsigned>(copies))
      : "memory");
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most kPending of the calling thread's committed groups are still on their way.
template <int kPending>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline void load_pack(std::uint32_t address, std::uint32_t (&words)[4]) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

/// A warp loads four 8x8 matrices of 16-bit elements. Lane i names row i % 8 of matrix i / 8.
template <bool kTransposed>
__device__ inline void load_matrices(std::uint32_t row, std::uint32_t (&m)[4]) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row)
                 : "memory");
  }
}

/// A product with these is a sum.
inline constexpr std::uint32_t kPairOfOnes = 0x3f803f80U;

/// sums[16, 8] += a[16, 16] * b[16, 8] for a warp. sums[2 * h + i] is row 8 * h + lane / 4, column 2 * (lane % 4) + i.
__device__ inline void mma(float (&sums)[4], const std::uint32_t (&a)[4], std::uint32_t b_near, std::uint32_t b_far) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_near), "r"(b_far));
}

}  // namespace cudaconv::sm80::ptx
