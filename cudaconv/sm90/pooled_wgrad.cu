// The weight gradient under a 2x2 max pool; see column_sweep.cuh. A warpgroup takes one of a pooled column's two. It
// picks each output's gradient out of the pool's in registers, and multiplies that by a whole window of bands.
#include "cudaconv/sm90/column_sweep.cuh"
#include "cudaconv/sm90/kernels.h"

namespace cudaconv::sm90::sweep {
namespace {

constexpr int kPooledStages = 4;
constexpr int kPooledBytes = kPooledStages * kPooledPixelBytes;
constexpr int kSpareBytes = kColumnStep * kLineBytes;  // lines past the last window are multiplied, and then dropped

struct PooledWgrad {
  Sweep sweep;
  PooledMaps pooled;
  Rings rings;
  Banks banks;
};

struct Space : SharedSpace {
  __device__ Ring pooled_rows() const { return {barriers, kPooledStages}; }
  __device__ Ring bands(const Rings& rings) const {
    return {barriers + kPooledStages * Ring::kBytesPerStage, rings.stages};
  }
  __device__ SharedAddress columns() const { return boxes + kPooledBytes; }
};

__device__ __forceinline__ void load(const PooledWgrad& pass, const Space& space) {
  Ring bands = space.bands(pass.rings), pooled = space.pooled_rows();
  const int lead = pass.rings.bands.count - 1;
  pass.sweep.for_each_piece([&](const Piece& piece) {
#pragma unroll 1
    for (int y = 2 * piece.first_row - lead; y < 2 * piece.end_row; ++y) {
      if (y >= 2 * piece.first_row && y % 2 == 0) pass.pooled.load<1>(pooled, space.boxes, piece, y / 2);
      pass.sweep.load_bands<kWarpgroups>(bands, pass.rings, space.columns(), piece, y + lead, 2 * piece.first_column);
    }
  });
}

// A pooled pixel, in a thread's registers.
struct PooledPixel {
  __device__ __forceinline__ PooledPixel(SharedAddress pixel, int first_line) {
    const SharedAddress argmax =
        pixel + kGradientBytes + (first_line + lane_index() / 4) * kLineLength + lane_index() % 4 * 2;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      grads[pack] = ptx::load_matrices(pixel + first_line * kLineBytes + matrix_row_of(pack));
      const auto pair = [&](int i) {
        return ptx::load_half_word(argmax + pack / 2 * 8 * kLineLength + (pack % 2 * 4 + i) * 8);
      };
      places[pack] = {{pair(0) | pair(1) << 16, pair(2) | pair(3) << 16}};
    }
  }

  Packs grads;
  PlaceBytes places[kPacks];
};

__device__ __forceinline__ void add_up(const Packs& grads, float (&sums)[2]) {
#pragma unroll
  for (int pack = 0; pack < kPacks; ++pack) {
    const auto v = widen<BFloat16>(grads[pack]);
    sums[pack / 2] += ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
  }
}

__device__ inline void store_biases(const PooledWgrad& pass, int warp, const float (&sums)[2]) {
  const ThreadRows rows = pass.sweep.rows_of(warp);
  const float sum = over_quad({{sums[0]}, {sums[1]}}).x;
  if (lane_index() % 4 < 2 && rows.has(lane_index() % 2))
    pass.banks.put_bias(Sweep::bank_of(warp), 0, rows.channel(lane_index() % 2), sum);
}

template <int kColumns>
__device__ __forceinline__ void multiply(const PooledWgrad& pass, const Space& space, int warp) {
  const int warpgroup = warp / kGroupWarps;
  const SharedAddress column = space.columns() + warpgroup * pass.rings.column_bytes();
  Window window(space.bands(pass.rings), pass.rings);
  Ring pooled = space.pooled_rows();
  float sums[kColumns / 2] = {};
  float biases[2] = {};
  pass.sweep.for_each_piece([&](const Piece& piece) {
    int previous = -1;
    window.open();
    ptx::pin(sums);
#pragma unroll 1
    for (int row = piece.first_row; row < piece.end_row; ++row) {
      const int stage = pooled.wait_until_full();
      const PooledPixel pixel(space.boxes + stage * kPooledPixelBytes, warp % kGroupWarps * kRowsPerWarp);
      pooled.release(stage);
      if (pass.banks.biases != nullptr && row % kWarpgroups == warpgroup) add_up(pixel.grads, biases);
      Packs grads[2];
#pragma unroll
      for (int down = 0; down < 2; ++down) {
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack)
          grads[down][pack] = won_by(pixel.grads[pack], pixel.places[pack], 2 * down + warpgroup);
        window.wait_for_last_band();
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < kLineLength / kSliceDepth; ++i)
          ptx::wgmma_from_registers<false>(sums, slice_of(grads[down], i), slice_of(column + window.offset(0), i));
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();
        if (previous >= 0) window.release(previous);
        previous = window.move_down();
      }
    }
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
    window.release(previous);
    window.close();
  });
  pass.sweep.store(pass.banks, warp, sums);
  if (pass.banks.biases != nullptr) store_biases(pass, warp, biases);
}

__global__ void __launch_bounds__(kThreads, 1) pooled_wgrad_kernel(const __grid_constant__ PooledWgrad pass) {
  const Space space;
  if (warp_index() == 0) space.bands(pass.rings).init_barriers(1, kMultiplyingWarps);
  if (warp_index() == 1) space.pooled_rows().init_barriers(1, kMultiplyingWarps);
  share_out([&] { load(pass, space); },
            [&](int warp) {
              with_constant<kColumnStep, kMaxColumns>(
                  round_up(pass.rings.bands.count * pass.rings.bands.depth, kColumnStep),
                  [&]<int kColumns>() { multiply<kColumns>(pass, space, warp); });
            });
}

}  // namespace
}  // namespace cudaconv::sm90::sweep

namespace cudaconv::sm90 {

void pooled_wgrad(Context& context, const ConvShape& conv, const NVMatrix& x, const NVMatrix& dy,
                  const NVMatrix& argmax, const ParameterGrads& grads) {
  using namespace sweep;
  const ImageShape pooled{conv.output.channels, conv.output.height / 2, conv.output.width / 2};
  Rings rings{Bands::of(conv), 0, Bands::of(conv).count - 1};
  const int slots = (kBoxSpace - kPooledBytes - kSpareBytes) / (kWarpgroups * rings.band_bytes());
  rings.stages = std::min(slots - rings.repeats, kMaxStages);
  const Sweep path(conv, {pooled.height, pooled.width}, x, rings.bands.depth, 1);
  with_banks({context, conv, {}}, path.banks(), grads, [&](const Banks& banks) {
    start(context, pooled_wgrad_kernel, path.blocks(kPooledBytes + kWarpgroups * rings.column_bytes() + kSpareBytes),
          PooledWgrad{path, {pooled, dy, argmax}, rings, banks});
  });
}

}  // namespace cudaconv::sm90
