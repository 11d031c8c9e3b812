// The tensor-core product for GPUs from 8.0 up, in bfloat16 with float sums.
//
// cp.async fills a ring of stages, and each warp multiplies 64 x 64 sums with mma.sync, while it loads the fragments
// for the next half step. A line's packs are swizzled, which keeps ldmatrix free of bank conflicts.
#pragma once

#include "cudaconv/kernel/sink.h"
#include "cudaconv/sm80/ptx.cuh"
#include "cudaconv/sm80/tiles.h"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv::sm80 {

inline constexpr int kPackBytes = nvmatrix::kTexelBytes;
inline constexpr int kPackLanes = kLanes<BFloat16>;

/// A matrix, by its rows' packs.
struct Rows {
  explicit Rows(const NVMatrix* matrix)
      : data(matrix != nullptr ? static_cast<Texel*>(matrix->bytes()) : nullptr),
        packs(matrix != nullptr ? static_cast<int>(matrix->stride() / kPackLanes) : 0) {}

  __host__ __device__ Index bytes(Index rows) const { return rows * packs * kPackBytes; }

  __device__ Texel* at(int row, int pack) const { return data + (Index{row} * packs + pack); }

  Texel* data;
  int packs;  // from one row to the next
};

__device__ inline const std::byte* bytes_of(const Texel* pack) { return reinterpret_cast<const std::byte*>(pack); }

/// Keeps a value in its register. The compiler would otherwise work it out again in every step.
template <class Value>
__device__ __forceinline__ Value pinned(Value value) {
  if constexpr (sizeof(Value) == 8) {
    asm("" : "+l"(value));
  } else {
    asm("" : "+r"(value));
  }
  return value;
}

/// [i][j][2 * h + k] is row 16 i + 8 h + lane / 4 of the warp's, and column 8 j + 2 (lane % 4) + k.
using WarpSums = float[kWarpSide / 16][kWarpSide / 8][4];

/// Packs run along the tile's sides, with a line for each depth, or else along the depth.
template <int kTile, bool kAlongSides>
struct Engine {
  static constexpr int kRows = kTiles[kTile].rows;
  static constexpr int kColumns = kTiles[kTile].columns;
  static constexpr int kStages = kTiles[kTile].stages;
  static constexpr int kBlocks = kTiles[kTile].blocks;
  static constexpr int kThreads = kTiles[kTile].threads();
  static constexpr int kStageBytes = kTiles[kTile].stage_bytes();
  static constexpr int kSharedBytes = kTiles[kTile].shared_bytes();
  static_assert(kSharedBytes <= 99 * 1024, "a block has at most 99 KiB of shared memory on RTX cards");

  /// In each step a thread fetches the same pack of several lines.
  template <int kSide, int kStart>
  struct Operand {
    static constexpr int kPacks = (kAlongSides ? kSide : kStepDepth) / kPackLanes;
    static constexpr int kLineBytes = kPacks * kPackBytes;
    static constexpr int kLineStep = kThreads / kPacks;
    static constexpr int kFetches = (kAlongSides ? kStepDepth : kSide) / kLineStep;

    static __device__ int pack() { return threadIdx.x % kPacks; }
    static __device__ int line(int fetch = 0) { return threadIdx.x / kPacks + fetch * kLineStep; }
    static __device__ std::uint32_t offset(unsigned line, unsigned pack) {
      return kStart + line * kLineBytes + (pack ^ (kAlongSides ? line % 8 : line / 2 % 4)) * kPackBytes;
    }

    /// Where a fetch goes, from where the first does.
    static __device__ std::uint32_t place(std::uint32_t first, int fetch) {
      return (first ^ fetch * kLineStep % 8 * kPackBytes) + fetch * kLineStep * kLineBytes;
    }

    // A square is 16 places on the side by 16 of the depth, as the quarters (near side, near depth), (far, near),
    // (near, far) and (far, far). This is the line that the lane names, of the warp's first.
    static __device__ std::uint32_t first_square(int side) {
      const unsigned lane = threadIdx.x % kWarpSize;
      return kAlongSides ? offset(lane / 16 * 8 + lane % 8, side / 8 + lane / 8 % 2)
                         : offset(side + lane % 16, lane / 16);
    }

    static __device__ void load_square(std::uint32_t first, int side, int depth, std::uint32_t (&quarters)[4]) {
      const int along = kAlongSides ? side : depth, lines = kAlongSides ? depth : side;
      ptx::load_matrices<kAlongSides>((first ^ along * sizeof(BFloat16)) + lines * kLineBytes, quarters);
    }
  };

  using A = Operand<kRows, 0>;
  using B = Operand<kColumns, kRows * kStepDepth * sizeof(BFloat16)>;

  static __device__ std::byte* shared() {
    extern __shared__ __align__(128) std::byte memory[];
    return memory;
  }

  static __device__ int warp_row() { return threadIdx.x / kWarpSize / (kColumns / kWarpSide) * kWarpSide; }
  static __device__ int warp_column() { return threadIdx.x / kWarpSize % (kColumns / kWarpSide) * kWarpSide; }

  /// loader.fetch(a, b) starts a step's copies, whose first go to those places; it is also called past the last
  /// step. advance() then moves it on. inspect(a) may read what it fetched. Afterwards the memory is free.
  template <class Loader>
  static __device__ __forceinline__ void multiply(int steps, Loader& loader, WarpSums& sums) {
    const auto ring = static_cast<std::uint32_t>(__cvta_generic_to_shared(shared()));
    const std::uint32_t to_a = pinned(ring + A::offset(A::line(), A::pack()));
    const std::uint32_t to_b = pinned(ring + B::offset(B::line(), B::pack()));
    const std::uint32_t from_a = pinned(ring + A::first_square(warp_row()));
    const std::uint32_t from_b = pinned(ring + B::first_square(warp_column()));
#pragma unroll 1
    for (int stage = 0; stage < kSharedBytes - kStageBytes; stage += kStageBytes) {
      loader.fetch(to_a + stage, to_b + stage);
      ptx::commit_copies();
      loader.advance();
    }
    ptx::wait_for_copies<kStages - 2>();
    __syncthreads();
    Fragments near, far;
    near.load(from_a, from_b, 0);
    int stage = 0, free_stage = kSharedBytes - kStageBytes;
#pragma unroll 1
    for (; steps > 0; --steps) {
      loader.inspect(to_a + stage);
      far.load(from_a + stage, from_b + stage, kStepDepth / 2);
      loader.fetch(to_a + free_stage, to_b + free_stage);
      ptx::commit_copies();
      near.multiply(sums);
      ptx::wait_for_copies<kStages - 2>();
      __syncthreads();  // also tells that everyone has read this stage
      free_stage = stage;
      stage = stage + kStageBytes == kSharedBytes ? 0 : stage + kStageBytes;
      near.load(from_a + stage, from_b + stage, 0);
      far.multiply(sums);
      loader.advance();
    }
    ptx::wait_for_copies<0>();
    __syncthreads();
  }

 private:
  struct Fragments {
    static constexpr int kSquares = kWarpSide / 16;

    std::uint32_t a[kSquares][4], b[kSquares][4];

    __device__ __forceinline__ void load(std::uint32_t from_a, std::uint32_t from_b, int depth) {
#pragma unroll
      for (int i = 0; i < kSquares; ++i) {
        A::load_square(from_a, 16 * i, depth, a[i]);
        B::load_square(from_b, 16 * i, depth, b[i]);
      }
    }

    // To and fro, so that neighbouring instructions always share an operand.
    __device__ __forceinline__ void multiply(WarpSums& sums) const {
#pragma unroll
      for (int j = 0; j < 2 * kSquares; ++j) {
#pragma unroll
        for (int turn = 0; turn < kSquares; ++turn) {
          const int i = j % 2 == 0 ? turn : kSquares - 1 - turn;
          ptx::mma(sums[i][j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
        }
      }
    }
  };
};

}  // namespace cudaconv::sm80
