// The tensor-core product for GPUs from 8.0 up: an engine of gpu/tiled_product.cuh, in bfloat16 with float sums.
//
// cp.async fills a ring of stages, 32 deep each, and eight warps multiply 64 x 32 sums each with mma.sync. Lines are
// padded by one pack, which keeps ldmatrix free of bank conflicts. The sums leave through shared memory.
#pragma once

#include <algorithm>

#include "cudaconv/gpu/tiled_product.cuh"
#include "cudaconv/sm80/ptx.cuh"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv::sm80 {

template <int kRows, int kCols>
class Engine {
  static constexpr int kWarpRows = 64;
  static constexpr int kWarpCols = 32;
  static constexpr int kStages = 3;
  static constexpr int kPackBytes = nvmatrix::kTexelBytes;
  static constexpr int kSumStride = kCols + 4;

 public:
  using Element = BFloat16;
  using Reader = RestrictReader;
  static constexpr int kThreads = kRows / kWarpRows * (kCols / kWarpCols) * 32;
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr int kTileRows = kRows;
  static constexpr int kTileCols = kCols;
  static constexpr int kDepth = 32;

  // For each place on a side; packs along the depth take more room than those along the side.
  static constexpr int kBytesPerPlace = kDepth * sizeof(BFloat16) + kPackBytes;
  static constexpr int kStageBytes = (kRows + kCols) * kBytesPerPlace;
  static constexpr int kSharedBytes = std::max<int>(kStages * kStageBytes, kRows * kSumStride * sizeof(float));
  static_assert(kSharedBytes <= 99 * 1024, "a block has at most 99 KiB of shared memory on RTX cards");

  template <class A, class B, class Fetch>
  __device__ __forceinline__ void multiply(int steps, const Reader& a, const Reader& b, const Fetch& fetch) {
    const auto ring = static_cast<std::uint32_t>(__cvta_generic_to_shared(shared()));
    const auto start_copies = [&](int step, int stage) {
      Copier<A, B> copier{a, b, ring + stage * kStageBytes};
      if (step < steps) fetch(step, copier);
      ptx::commit_copies();
    };
    float sums[kWarpRows / 16][kWarpCols / 8][4] = {};
#pragma unroll
    for (int step = 0; step < kStages - 1; ++step) start_copies(step, step);
    for (int step = 0, stage = 0; step < steps; ++step) {
      ptx::wait_for_copies<kStages - 2>();
      __syncthreads();  // also tells that everyone has finished with the stage before this one
      start_copies(step + kStages - 1, stage == 0 ? kStages - 1 : stage - 1);
      multiply_stage<A, B>(ring + stage * kStageBytes, sums);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    __syncthreads();
    const int lane = threadIdx.x % 32;
    float* corner = shared() + (warp_row() + lane / 4) * kSumStride + warp_col() + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < kWarpRows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpCols / 8; ++j) {
        const float* pair = &sums[i / 2][j][i % 2 * 2];
        *reinterpret_cast<float2*>(corner + i * 8 * kSumStride + j * 8) = make_float2(pair[0], pair[1]);
      }
    }
    __syncthreads();
  }

  template <class Store>
  __device__ __forceinline__ void for_each_pack(const Store& store) const {
    constexpr int kPacks = kCols / kLanes<BFloat16>;
    const int pack = threadIdx.x % kPacks;
    for (int row = threadIdx.x / kPacks; row < kRows; row += kThreads / kPacks) {
      const auto* halves = reinterpret_cast<const float4*>(shared() + row * kSumStride + pack * kLanes<BFloat16>);
      const float4 low = halves[0];
      const float4 high = halves[1];
      store(pack, row, Pack<BFloat16>{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}});
    }
  }

  /// A warp takes eight rows of four columns: whole sectors of a bank, and no conflicts in shared memory.
  template <class Store>
  __device__ __forceinline__ void for_each_sum(const Store& store) const {
    for (int row = threadIdx.x % 8; row < kRows; row += 8) {
      for (int col = threadIdx.x / 8; col < kCols; col += kThreads / 8)
        store(row, col, shared()[row * kSumStride + col]);
    }
  }

 private:
  static __device__ float* shared() {
    extern __shared__ __align__(16) float memory[];
    return memory;
  }

  static __device__ int warp_row() { return threadIdx.x / 32 / (kCols / kWarpCols) * kWarpRows; }
  static __device__ int warp_col() { return threadIdx.x / 32 % (kCols / kWarpCols) * kWarpCols; }

  template <class Operand>
  static __device__ int offset(int line, int pack) {
    return (line * (Operand::kPacks + 1) + pack) * kPackBytes;
  }

  template <class A, class B>
  struct Copier {
    // Only the end is heeded. Lanes before the beginning are another group's weights, and meet lines of zeros.
    __device__ void keep_lanes(tiled::LaneRange range) { bytes = min(range.end, kLanes<BFloat16>) * 2; }
    __device__ void a(int i, bool valid, int row, int pack) const { copy<A>(stage, read_a, i, valid, row, pack); }
    __device__ void b(int i, bool valid, int row, int pack) const {
      copy<B>(stage + kRows * kBytesPerPlace, read_b, i, valid, row, pack);
    }

    template <class Operand>
    __device__ void copy(std::uint32_t lines, const Reader& reader, int i, bool valid, int row, int pack) const {
      ptx::copy_async(lines + offset<Operand>(Operand::line(i), Operand::pack()),
                      reader.address(valid ? row : 0, valid ? pack : 0),
                      !valid                ? 0
                      : Operand::kAlongSide ? kPackBytes
                                            : bytes);
    }

    const Reader& read_a;
    const Reader& read_b;
    std::uint32_t stage;
    int bytes = kPackBytes;
  };

  // 16 places on the side by 16 of the depth, as the quarters (near side, near depth), (far, near), (near, far), (far,
  // far).
  template <class Operand>
  static __device__ void load_square(std::uint32_t lines, int side, int depth, std::uint32_t (&quarters)[4]) {
    const int lane = threadIdx.x % 32;
    side += lane / 8 % 2 * 8;
    depth += lane / 16 * 8;
    const int place =
        Operand::kAlongSide ? offset<Operand>(depth + lane % 8, side / 8) : offset<Operand>(side + lane % 8, depth / 8);
    ptx::load_matrices<Operand::kAlongSide>(lines + place, quarters);
  }

  template <class A, class B>
  static __device__ __forceinline__ void multiply_stage(std::uint32_t stage,
                                                        float (&sums)[kWarpRows / 16][kWarpCols / 8][4]) {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      std::uint32_t b[kWarpCols / 16][4];
#pragma unroll
      for (int j = 0; j < kWarpCols / 16; ++j)
        load_square<B>(stage + kRows * kBytesPerPlace, warp_col() + 16 * j, depth, b[j]);
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        std::uint32_t a[4];
        load_square<A>(stage, warp_row() + 16 * i, depth, a);
#pragma unroll
        for (int j = 0; j < kWarpCols / 8; ++j) ptx::mma(sums[i][j], a, b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
      }
    }
  }
};

}  // namespace cudaconv::sm80
