// What the blocks of the fprop kernel are given, and each thread's share of it.
#pragma once

#include "cudaconv/gpu/fprop_axis.cuh"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm80/pack_epilogue.cuh"
#include "cudaconv/sm80/tile_sums.h"

namespace cudaconv::sm80::tiled {

struct FpropPass {
  PixelTiling tiling;  // of the windows, if it is pooled
  Axis down, across;
  Divisor row_tiles, groups;
  ImageRows source, target, bank;
  Rows images, weights;
  Index image_step, weight_step;  // bytes from one of a thread's fetches to the next
  int depth_channels, bank_rows, group_rows, banks, output_width, output_pixels, cases;
  PackEpilogue epilogue;
  TileSums sums;
  Rows norm_inputs;
  std::uint8_t* argmax;
  Index argmax_stride;
  bool local, groups_apart, pooled;
};

// A thread's place, which is the same pack of the tile's columns for its loads and for its stores.
template <class Engine>
struct Work {
  static constexpr int kPacks = Engine::B::kPacks;

  __device__ explicit Work(const FpropPass& pass) {
    const auto [outer, row_tile] = pass.row_tiles.divide(blockIdx.x);
    const auto [own_tile, own_group] = pass.groups.divide(outer);
    pixel_tile = own_tile;
    group = own_group;
    first_row = row_tile * Engine::kRows;
    slab = pass.tiling.slab(pass.tiling.tile(pixel_tile), Engine::B::pack() % (pass.pooled ? kPacks / 4 : kPacks));
  }

  /// Each quarter of a pooled tile has one corner of the windows.
  __device__ Extent pixel(const FpropPass& pass) const {
    const int corner = Engine::B::pack() / (kPacks / 4);
    return pass.pooled ? Extent{2 * slab.y + corner / 2, 2 * slab.x + corner % 2} : Extent{slab.y, slab.x};
  }

  /// The thread's pack of the weights, or -1.
  __device__ int weight_pack(const FpropPass& pass) const {
    const int row = first_row + Engine::A::pack() * kPackLanes;
    return row < pass.group_rows ? (row + (pass.groups_apart ? 0 : group * pass.group_rows)) / kPackLanes : -1;
  }

  __device__ int first_weight_row(const FpropPass& pass, int bank) const {
    return (pass.groups_apart ? bank * pass.groups.value() + group : bank) * pass.bank_rows;
  }

  int pixel_tile, group, first_row;
  PixelTiling::Slab slab;
};

}  // namespace cudaconv::sm80::tiled
