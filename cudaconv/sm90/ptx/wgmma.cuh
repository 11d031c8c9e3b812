// Warpgroup matrix products. All 128 threads of a warpgroup call these together.
#pragma once

#include "cudaconv/sm90/ptx/mbarrier.cuh"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv::sm90::ptx {

/// Describes an operand made of swizzled lines of 128, 64 or 32 bytes, at address 0. Where the lines run along
/// M or N, each further line's worth of that side is `side_bytes` on.
constexpr std::uint64_t operand_layout(int line_bytes, int side_bytes) {
  const std::uint64_t swizzle = line_bytes == 128 ? 1 : line_bytes == 64 ? 2 : 3;
  const std::uint64_t eight_lines = 8 * line_bytes / 16;
  return swizzle << 62 | eight_lines << 32 | static_cast<std::uint64_t>(side_bytes / 16) << 16;
}

/// The same for packs of 16 bytes that run along the depth, and lie side by side along M or N with no swizzle. Each
/// further pack's worth of the depth is `depth_bytes` on.
constexpr std::uint64_t layout_of_packs(int depth_bytes) {
  constexpr std::uint64_t kEightPacks = 8;
  return kEightPacks << 32 | static_cast<std::uint64_t>(depth_bytes / 16) << 16;
}

/// The address field does not carry into the next, as shared memory is smaller than it can count.
__device__ inline std::uint64_t operand_after(std::uint64_t operand, unsigned bytes) { return operand + bytes / 16; }

/// Orders earlier register accesses before the products that follow.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most kPending committed groups are still running.
template <int kPending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Stops the compiler from moving accesses to the sums across this point, as it cannot see that products write late.
template <int kCount>
__device__ inline void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

/// Likewise, so that a first operand is ready by this point.
template <int kCount>
__device__ inline void pin(nvmatrix::kernel::Texel (&packs)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+r"(packs[i / 4].word[i % 4])::"memory");
}

#define CUDACONV_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define CUDACONV_NAMES_32 CUDACONV_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define CUDACONV_NAMES_64 \
  CUDACONV_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CUDACONV_NAMES_72 CUDACONV_NAMES_64 ", %32, %33, %34, %35"
#define CUDACONV_NAMES_96 \
  CUDACONV_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define CUDACONV_NAMES_128 \
  CUDACONV_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CUDACONV_NAMES_160 \
  CUDACONV_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define CUDACONV_NAMES_192 \
  CUDACONV_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define CUDACONV_NAMES_224 \
  CUDACONV_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define CUDACONV_NAMES_256                                                                       \
  CUDACONV_NAMES_224                                                                             \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
  "%127"
#define CUDACONV_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define CUDACONV_16(i) CUDACONV_4(i), CUDACONV_4(i + 4), CUDACONV_4(i + 8), CUDACONV_4(i + 12)
#define CUDACONV_SUMS_16 CUDACONV_4(0), CUDACONV_4(4)
#define CUDACONV_SUMS_32 CUDACONV_16(0)
#define CUDACONV_SUMS_64 CUDACONV_SUMS_32, CUDACONV_16(16)
#define CUDACONV_SUMS_72 CUDACONV_SUMS_64, CUDACONV_4(32)
#define CUDACONV_SUMS_96 CUDACONV_SUMS_64, CUDACONV_16(32)
#define CUDACONV_SUMS_128 CUDACONV_SUMS_96, CUDACONV_16(48)
#define CUDACONV_SUMS_160 CUDACONV_SUMS_128, CUDACONV_16(64)
#define CUDACONV_SUMS_192 CUDACONV_SUMS_160, CUDACONV_16(80)
#define CUDACONV_SUMS_224 CUDACONV_SUMS_192, CUDACONV_16(96)
#define CUDACONV_SUMS_256 CUDACONV_SUMS_224, CUDACONV_16(112)
#define CUDACONV_WGMMA(n, operands, along)                                                       \
  template <bool kAlongRows, bool kAlongColumns = kAlongRows>                                    \
  __device__ inline void wgmma(float (&sums)[n / 2], std::uint64_t a, std::uint64_t b) {         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" CUDACONV_NAMES_##n \
                 "}, " operands ", 1, 1, 1, " along ";"                                          \
                 : CUDACONV_SUMS_##n                                                             \
                 : "l"(a), "l"(b), "n"(int{kAlongRows}), "n"(int{kAlongColumns}));               \
  }

// wgmma(sums, a, b) is sums[64, n] += a[64, 16] * b[16, n], in bfloat16 with float sums. The flags say that a's
// lines run along M, and b's along N, and not along the depth.
// sums[4 * j + 2 * h + i] is row 16 * warp + 8 * h + lane / 4 and column 8 * j + 2 * (lane % 4) + i.
CUDACONV_WGMMA(32, "%16, %17", "%18, %19")
CUDACONV_WGMMA(64, "%32, %33", "%34, %35")
CUDACONV_WGMMA(96, "%48, %49", "%50, %51")
CUDACONV_WGMMA(128, "%64, %65", "%66, %67")
CUDACONV_WGMMA(160, "%80, %81", "%82, %83")
CUDACONV_WGMMA(192, "%96, %97", "%98, %99")
CUDACONV_WGMMA(224, "%112, %113", "%114, %115")
CUDACONV_WGMMA(256, "%128, %129", "%130, %131")

#define CUDACONV_WGMMA_FROM_REGISTERS(n, a_names, b_name, adds, along)                                      \
  template <bool kAlongColumns, bool kAdds = true>                                                          \
  __device__ inline void wgmma_from_registers(float (&sums)[n / 2], const nvmatrix::kernel::Texel& a,       \
                                              std::uint64_t b) {                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" CUDACONV_NAMES_##n            \
                 "}, {" a_names "}, " b_name ", " adds ", 1, 1, " along ";"                                 \
                 : CUDACONV_SUMS_##n                                                                        \
                 : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b), "n"(int{kAdds}), \
                   "n"(int{kAlongColumns}));                                                                \
  }

// The same with `a` held in pairs as the sums are, and read late. Without kAdds the sums are overwritten.
CUDACONV_WGMMA_FROM_REGISTERS(16, "%8, %9, %10, %11", "%12", "%13", "%14")
CUDACONV_WGMMA_FROM_REGISTERS(32, "%16, %17, %18, %19", "%20", "%21", "%22")
CUDACONV_WGMMA_FROM_REGISTERS(64, "%32, %33, %34, %35", "%36", "%37", "%38")
CUDACONV_WGMMA_FROM_REGISTERS(72, "%36, %37, %38, %39", "%40", "%41", "%42")
CUDACONV_WGMMA_FROM_REGISTERS(96, "%48, %49, %50, %51", "%52", "%53", "%54")
CUDACONV_WGMMA_FROM_REGISTERS(128, "%64, %65, %66, %67", "%68", "%69", "%70")
CUDACONV_WGMMA_FROM_REGISTERS(160, "%80, %81, %82, %83", "%84", "%85", "%86")
CUDACONV_WGMMA_FROM_REGISTERS(192, "%96, %97, %98, %99", "%100", "%101", "%102")
CUDACONV_WGMMA_FROM_REGISTERS(224, "%112, %113, %114, %115", "%116", "%117", "%118")
CUDACONV_WGMMA_FROM_REGISTERS(256, "%128, %129, %130, %131", "%132", "%133", "%134")

}  // namespace cudaconv::sm90::ptx
