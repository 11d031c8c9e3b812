// What the forward and input-gradient passes share. Both write images: a box of rows is 64 channels, and a box of
// columns is a slab of 64 cases at one pixel.
#pragma once

#include <climits>

#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/bias.h"
#include "cudaconv/sm90/pipeline.cuh"

namespace cudaconv::sm90 {

struct Range {
  int begin, end;

  __device__ int size() const { return max(end - begin, 0); }
  __device__ bool contains(int i) const { return i >= begin && i < end; }
};

struct ImageWork {
  PixelTiling::Tile tile;
  int group;
  int first_channel;   // of the tile, in the image being written
  Range channels;      // those that belong to the group
  Range down, across;  // the taps, or boxes of taps, that touch the image being read
  int steps;
};

struct ImagePass {
  CUtensorMap a_map, b_map;
  int a_lines, b_lines, tiles, slices;
  ConvGeometry g;
  PixelTiling tiling;
  Divisor row_tiles;
  ImageRows target;
  int cases;
  BiasRef<float> bias;
  Sink<BFloat16> sink;

  /// The pixels that a tile's slabs span. The ranges are empty if it has none.
  struct Bounds {
    Range y{INT_MAX, 0}, x{INT_MAX, 0};
  };

  template <class Shape>
  __device__ Bounds bounds(const PixelTiling::Tile& tile) const {
    Bounds result;
#pragma unroll
    for (int i = 0; i < Shape::kColBoxes; ++i) {
      const PixelTiling::Slab slab = tiling.slab(tile, i);
      if (!slab.valid) continue;
      result.y = {min(result.y.begin, slab.y), max(result.y.end, slab.y + 1)};
      result.x = {min(result.x.begin, slab.x), max(result.x.end, slab.x + 1)};
    }
    return result;
  }

  /// The first case of a slab. One that is not valid lies past the last case, and so loads as zeros.
  __device__ int first_case(const PixelTiling::Slab& slab) const {
    return slab.valid ? slab.index * kBoxSide : round_up(cases, kBoxSide);
  }

  /// A warp's 16 rows of a box go through shared memory, so that each thread ends up with whole packs of cases.
  __device__ void store(const ImageWork& work, int row_box, int col_box, const BoxSums& sums,
                        std::byte* staging) const {
    constexpr int kPacksPerLine = kBoxSide / kLanes<BFloat16>;
    const PixelTiling::Slab slab = tiling.slab(work.tile, col_box);
    const int lane = threadIdx.x % kWarpSize;
    const int first = work.first_channel + row_box * kBoxSide + threadIdx.x / kWarpSize % 4 * kRowsPerWarp;
    if (!slab.valid || first >= work.channels.end) return;
    // Packs are swizzled by their line, so that both the stores and the loads are free of bank conflicts.
    const auto place = [](int line, int pack) { return line * kLineBytes + (pack ^ line % 8) * int{sizeof(Texel)}; };
    const auto bias_of = [&](int channel) {
      return work.channels.contains(channel) ? bias.get(channel, target.row(channel, slab.y, slab.x)) : 0.0F;
    };
    const float upper = bias_of(first + lane / 4);
    const float lower = bias_of(first + lane / 4 + 8);
    const auto pair = [&](int i, float shift) { return to_bfloat16_pair(sums[i] + shift, sums[i + 1] + shift); };
    const auto staging_address = static_cast<SharedAddress>(__cvta_generic_to_shared(staging));
    __syncwarp();
#pragma unroll
    for (int pack = 0; pack < kPacksPerLine; pack += 2) {
      ptx::store_matrices(staging_address + place(lane % 16, pack + lane / 16), pair(4 * pack, upper),
                          pair(4 * pack + 2, lower), pair(4 * pack + 4, upper), pair(4 * pack + 6, lower));
    }
    __syncwarp();
    const int pack = slab.index * kPacksPerLine + lane % kPacksPerLine;
    if (pack * kLanes<BFloat16> >= cases) return;
#pragma unroll 1
    for (int line = lane / kPacksPerLine; line < kRowsPerWarp; line += kWarpSize / kPacksPerLine) {
      if (!work.channels.contains(first + line)) continue;
      const auto values = load_aligned<Texel>(staging + place(line, lane % kPacksPerLine));
      sink.store(target.row(first + line, slab.y, slab.x), pack, widen<BFloat16>(values));
    }
  }
};

/// The tiles of an image pass, for one tile shape.
struct ImageTiles {
  ImageTiles(const ConvShape& shape, bool backward, Index cases, Tile tile)
      : tiling(shape, backward, ceil_div(cases, kBoxSide), tile.col_boxes),
        row_tiles(ceil_div(backward ? shape.group_channels() : covered_filters(shape, kLanes<BFloat16>),
                           tile.row_boxes * kBoxSide)),
        count(checked_count(tiling.tiles() * shape.groups * row_tiles)) {}

  PixelTiling tiling;
  int row_tiles;
  int count;
};

}  // namespace cudaconv::sm90
