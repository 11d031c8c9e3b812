// A batch norm's two sums over the tile of a block of the fprop kernel.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/gpu/row_sums.cuh"
#include "cudaconv/sm80/engine.cuh"

namespace cudaconv::sm80 {

/// Each warp sums its own columns, and leaves the totals in shared memory after the tile's results.
template <class Engine>
class BlockSums {
  static constexpr int kWarpColumns = Engine::kColumns / kWarpSide;
  static constexpr int kResultBytes = Engine::kRows * Engine::kColumns * sizeof(BFloat16);
  static_assert(kResultBytes + kWarpColumns * Engine::kRows * sizeof(float2) <= Engine::kSharedBytes);

 public:
  /// Lane i of each warp has pack i of the tile. Packs that do not exist must be zeros, but padding may be anything.
  __device__ __forceinline__ BlockSums(const PixelTiling::Slab& slab, int cases) {
    const int last_lanes = cases % kPackLanes, own_case = threadIdx.x % 4 * 2;
    padded_packs_ = __ballot_sync(~0U, slab.index == cases / kPackLanes) >> Engine::warp_column() / kPackLanes;
    in_padded_pack_ = mask_of(own_case < last_lanes, own_case + 1 < last_lanes);
  }

  /// Of the outputs and their squares, before they are rounded.
  __device__ __forceinline__ void add_outputs(const WarpSums& sums) const {
#pragma unroll
    for (int i = 0; i < kWarpSide / 16; ++i) {
      float2 rows[2] = {};
#pragma unroll
      for (int k = 0; k < kWarpSide / 2; ++k) {
        const float output = (cases_of(k / 4) >> k % 2 * 16 & 1) != 0 ? sums[i][k / 4][k % 4] : 0;
        rows[k / 2 % 2] = {rows[k / 2 % 2].x + output, fmaf(output, output, rows[k / 2 % 2].y)};
      }
      leave(i, over_quad(rows));
    }
  }

  /// For 16 of the warp's columns, from 16 j on.
  __device__ __forceinline__ void add_products(RowSums& sums, int j, Texel terms, Texel values) const {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      terms.word[k] &= cases_of(2 * j + k / 2);
      values.word[k] &= cases_of(2 * j + k / 2);
    }
    sums.add(terms, values);
  }

  /// For 16 of the warp's rows, from 16 i on, as RowSums::total() gives them.
  static __device__ __forceinline__ void leave(int i, float2 sums) {
    const int lane = threadIdx.x % kWarpSize;
    if (lane % 4 < 2)
      place(Engine::warp_column() / kWarpSide, Engine::warp_row() + 16 * i + 8 * (lane % 2) + lane / 4) = sums;
  }

  /// After a barrier.
  static __device__ __forceinline__ float2 total(int row) {
    float2 sums = place(0, row);
#pragma unroll
    for (int warp = 1; warp < kWarpColumns; ++warp) sums = {sums.x + place(warp, row).x, sums.y + place(warp, row).y};
    return sums;
  }

 private:
  static __device__ float2& place(int warp, int row) {
    return reinterpret_cast<float2*>(Engine::shared() + kResultBytes)[warp * Engine::kRows + row];
  }

  // A mask for the thread's pair in one of the warp's packs.
  __device__ Pair cases_of(int pack) const { return (padded_packs_ >> pack & 1) != 0 ? in_padded_pack_ : ~0U; }

  unsigned padded_packs_;
  Pair in_padded_pack_;
};

}  // namespace cudaconv::sm80
