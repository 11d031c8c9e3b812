// Where each of a block's tiles lies and what it reads. One warp works that out a few tiles ahead, a slab to a lane,
// and writes it down for the others: done by each of them alone, it would take as long as a short tile.
#pragma once

#include "cudaconv/gpu/fprop_axis.cuh"
#include "cudaconv/sm90/ring.cuh"
#include "cudaconv/sm90/strips.h"
#include "cudaconv/sm90/wrap.h"

namespace cudaconv::sm90 {

inline constexpr int kMaxStripSlabs = kWarpSize / 2;

struct alignas(16) Spot {
  int first_case, x, y;
  int exists;
};

struct alignas(16) Load {
  int first_case, x, y;
  bool is_tail;  // see Wrap
};

struct TileRecord {
  int steps, columns;
  int group, first_row;  // a channel of that group, in the image being written
  Range down, across;    // the boxes of taps that touch the image being read
  Extent first_tap;
  int pixel;                      // of the first slab, as a local layer counts its banks
  Load loads[kMaxImageLoads];     // for box 0 on each axis, in the order of the tensor map
  Spot slabs[2][kMaxStripSlabs];  // of each strip
};

struct FpropScheduler {
  Strips strips;
  Axis down, across;
  Wrap wrap;
  nvmatrix::kernel::Divisor row_tiles, groups;
  int tiles, output_width;
  int strip_count, width, slab_shift, channel_boxes;
  bool slides;
  bool y_first;  // as in the images' BoxShape

  __device__ bool has_tile(int wave) const { return tile_of(blockIdx.x, wave, gridDim.x) < tiles; }

  /// By a whole warp.
  __device__ void write(int wave, TileRecord& record) const {
    const auto [outer, row_tile] = row_tiles.divide(tile_of(blockIdx.x, wave, gridDim.x));
    const auto [pixel_tile, group] = groups.divide(outer);
    const int which = lane_index() / kMaxStripSlabs;
    const int i = lane_index() % kMaxStripSlabs;
    const Strips::Strip strip = strips.strip(pixel_tile, which % strip_count);
    const Strips::Slab slab = strips.slab(strip, i);
    const Axis::Reach y = down.reach(slab.y);
    const Axis::Reach x = across.reach(slab.x);
    const int first_case = slab.index << slab_shift;
    const Wrap::Place place = wrap.place_of(first_case);
    const Range ys = down.useful(
        y, slab.valid,
        wrap ? Range{wrap.first_row(place, 1 << slab_shift), wrap.end_row(place)} : Range{0, down.source_length});
    const Range xs = across.useful(x, slab.valid);
    record.slabs[which][i] = {first_case, slab.x, slab.y, slab.valid};
    if (which < strip_count && i < (slides ? 1 : width)) {
      record.loads[slides ? which : which * width + i] = {place.column, y_first ? y.source : x.source,
                                                          y_first ? x.source : y.source, place.is_tail};
    }
    if (lane_index() > 0) return;
    record.steps = ys.size() * xs.size() * channel_boxes;
    record.columns = nvmatrix::round_up(strip.slabs << slab_shift, kColumnStep);
    record.group = group;
    record.first_row = row_tile * (3 - strip_count) * kSliceRows;
    record.down = ys;
    record.across = xs;
    record.first_tap = {y.tap, x.tap};
    record.pixel = down.backward ? y.source * output_width + x.source : slab.y * output_width + slab.x;
  }
};

}  // namespace cudaconv::sm90
