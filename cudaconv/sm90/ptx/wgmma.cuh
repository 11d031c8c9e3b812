// Warpgroup matrix products. All 128 threads of a warpgroup call these together.
#pragma once

#include "cudaconv/sm90/ptx/mbarrier.cuh"

namespace cudaconv::sm90::ptx {

/// Describes an operand made of 128-byte lines with the 128-byte swizzle. Groups of 8 lines are 1024 bytes apart.
/// Where the lines run along M or N, each further 64 elements of that side are `box_bytes` on.
__device__ inline std::uint64_t operand_descriptor(SharedAddress start, int box_bytes) {
  constexpr std::uint64_t kSwizzle128 = std::uint64_t{1} << 62;
  constexpr std::uint64_t kLineGroupStride = std::uint64_t{1024 / 16} << 32;
  return kSwizzle128 | kLineGroupStride | static_cast<std::uint32_t>(box_bytes / 16) << 16 | (start & 0x3ffff) / 16;
}

/// Orders earlier register accesses before the products that follow.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most kPending committed groups are still running.
template <int kPending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Stops the compiler from moving accesses to the sums across this point, as it cannot see that products write late.
template <int kBoxes>
__device__ inline void pin(float (&sums)[kBoxes][32]) {
#pragma unroll
  for (int i = 0; i < kBoxes * 32; ++i) asm volatile("" : "+f"(sums[i / 32][i % 32])::"memory");
}

#define CUDACONV_32_SUMS                                                   \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CUDACONV_64_SUMS                                                             \
  CUDACONV_32_SUMS                                                                   \
  ", "                                                                               \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CUDACONV_128_SUMS                                                                        \
  CUDACONV_64_SUMS                                                                               \
  ", "                                                                                           \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "             \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "             \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define CUDACONV_RUN(box, i) "+f"(sums[box][i]), "+f"(sums[box][i + 1]), "+f"(sums[box][i + 2]), "+f"(sums[box][i + 3])
#define CUDACONV_BOX(box)                                                                                         \
  CUDACONV_RUN(box, 0), CUDACONV_RUN(box, 4), CUDACONV_RUN(box, 8), CUDACONV_RUN(box, 12), CUDACONV_RUN(box, 16), \
      CUDACONV_RUN(box, 20), CUDACONV_RUN(box, 24), CUDACONV_RUN(box, 28)
#define CUDACONV_WGMMA(shape, registers, operands, ...)                                              \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 {" registers "}, " operands ";" \
               : __VA_ARGS__                                                                         \
               : "l"(a), "l"(b), "n"(int{kAlongM}), "n"(int{kAlongN}))

/// sums[64, 64 * kBoxes] += a[64, 16] * b[16, 64 * kBoxes], in bfloat16 with float sums. kAlongM and kAlongN say
/// that the operand's lines run along that side, and not along the depth.
/// sums[box][4 * j + 2 * h + i] is row 16 * warp + 8 * h + lane / 4 and column 64 * box + 8 * j + 2 * (lane % 4) + i.
template <bool kAlongM, bool kAlongN, int kBoxes>
__device__ inline void wgmma(float (&sums)[kBoxes][32], std::uint64_t a, std::uint64_t b) {
  if constexpr (kBoxes == 1) {
    CUDACONV_WGMMA("m64n64k16", CUDACONV_32_SUMS, "%32, %33, 1, 1, 1, %34, %35", CUDACONV_BOX(0));
  } else if constexpr (kBoxes == 2) {
    CUDACONV_WGMMA("m64n128k16", CUDACONV_64_SUMS, "%64, %65, 1, 1, 1, %66, %67", CUDACONV_BOX(0), CUDACONV_BOX(1));
  } else {
    static_assert(kBoxes == 4, "a warpgroup takes 1, 2 or 4 boxes of columns");
    CUDACONV_WGMMA("m64n256k16", CUDACONV_128_SUMS, "%128, %129, 1, 1, 1, %130, %131", CUDACONV_BOX(0), CUDACONV_BOX(1),
                   CUDACONV_BOX(2), CUDACONV_BOX(3));
  }
}

#undef CUDACONV_WGMMA
#undef CUDACONV_BOX
#undef CUDACONV_RUN
#undef CUDACONV_128_SUMS
#undef CUDACONV_64_SUMS
#undef CUDACONV_32_SUMS

/// A warp stores four 8x8 matrices of 16-bit elements, held as the sums are. Lane i names row i % 8 of matrix i / 8.
__device__ inline void store_matrices(SharedAddress row, std::uint32_t m0, std::uint32_t m1, std::uint32_t m2,
                                      std::uint32_t m3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m0), "r"(m1), "r"(m2),
               "r"(m3)
               : "memory");
}

}  // namespace cudaconv::sm90::ptx
