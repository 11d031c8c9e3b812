// The weight gradient as an implicit product: rows = a group's filters, columns = taps and channels, one TapBox a box,
// depth = one part of the output's slabs, 64 cases a step. A is the output's gradient, one line a filter; B is images,
// one line for each tap and channel. Sums of lines that a box lacks are never stored.
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/weight_parts.h"
#include "cudaconv/sm90/passes.h"
#include "cudaconv/sm90/pipeline.cuh"
#include "cudaconv/sm90/tensor_maps.h"

namespace cudaconv::sm90 {
namespace {

// A shorter part would spend more on writing its bank than on summing it.
constexpr int kMinStepsPerPart = 4;

struct WeightWork {
  int part, group;
  int first_filter;  // in the group
  int first_box;
  int first_slab, steps;
};

struct WeightGradPass {
  static constexpr bool kAlongM = false;
  static constexpr bool kAlongN = false;

  CUtensorMap a_map, b_map;
  int a_lines, b_lines, tiles, slices;
  ConvGeometry g;
  WeightParts parts;
  Divisor row_tiles, col_tiles;
  ImageRows box_grid;
  Divisor box_taps;
  int box_channels;
  Banks banks;

  // The first channel and tap of a box. Past the last box the channel is out of range, and so loads as zeros.
  __device__ Place corner(int box) const {
    const Place place = box_grid.place(box);
    return {place.channel * box_channels, place.y, place.x};
  }

  template <class Shape>
  __device__ WeightWork work(int index) const {
    const auto [outer, row_tile] = row_tiles.divide(index);
    const auto [bank, col_tile] = col_tiles.divide(outer);
    const auto [part, group] = g.groups.divide(bank);
    const WeightParts::Range slabs = parts.slabs(part);
    return {part,
            group,
            row_tile * Shape::kRowBoxes * kBoxSide,
            col_tile * Shape::kColBoxes,
            slabs.begin,
            slabs.end - slabs.begin};
  }

  template <class Shape>
  __device__ void produce(const WeightWork& work, Ring<Shape>& ring) const {
    Place corners[Shape::kColBoxes];
#pragma unroll
    for (int i = 0; i < Shape::kColBoxes; ++i) corners[i] = corner(work.first_box + i);
    for (int step = 0; step < work.steps; ++step) {
      const PixelTiling::Slab slab = parts.slab(work.first_slab + step);
      const int first_case = slab.index * kBoxSide;
      const Stage<Shape> stage = ring.acquire();
#pragma unroll
      for (int i = 0; i < Shape::kRowBoxes; ++i) {
        ptx::load_box(stage.a(i), a_map, stage.filled, first_case, slab.x, slab.y, work.first_filter + i * kBoxSide,
                      work.group);
      }
#pragma unroll
      for (int i = 0; i < Shape::kColBoxes; ++i) {
        ptx::load_box(stage.b(i), b_map, stage.filled, first_case, g.left(slab.x) + corners[i].x,
                      g.top(slab.y) + corners[i].y, corners[i].channel, work.group);
      }
    }
  }

  __device__ void store(const WeightWork& work, int row_box, int col_box, const BoxSums& sums,
                        std::byte* /*staging*/) const {
    const int lane = threadIdx.x % kWarpSize;
    const int filter = work.first_filter + row_box * kBoxSide + threadIdx.x / kWarpSize % 4 * kRowsPerWarp + lane / 4;
    const int column = work.group * g.group_filters + filter;
    const Place first = corner(work.first_box + col_box);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int line = i / 2 * 8 + lane % 4 * 2 + i % 2;
      const auto [channel, tap] = box_taps.divide(line);
      if (line >= b_lines || first.channel + channel >= g.group_channels) continue;
      // A box's taps are whole rows of the kernel, or just one tap, so they are adjacent in the bank too.
      const int row = g.bank.row(first.channel + channel, first.y, first.x) + tap;
      if (filter < g.group_filters) banks.put(work.part, row, column, sums[i / 2 * 4 + i % 2]);
      if (filter + 8 < g.group_filters) banks.put(work.part, row, column + 8, sums[i / 2 * 4 + i % 2 + 2]);
    }
  }
};

struct WeightTiles {
  WeightTiles(const ConvShape& shape, const TapBox& box, Index cases, Tile tile, int multiprocessors)
      : row_tiles(ceil_div(shape.group_filters(), tile.row_boxes * kBoxSide)),
        col_tiles(static_cast<int>(ceil_div(box.boxes(), tile.col_boxes))),
        per_part(Index{shape.groups} * row_tiles * col_tiles),
        parts(shape, ceil_div(cases, kBoxSide),
              std::clamp<Index>(multiprocessors / per_part, 1,
                                ceil_div(shape.output.pixels() * ceil_div(cases, kBoxSide), kMinStepsPerPart))),
        count(checked_count(per_part * parts.count())) {}

  int row_tiles, col_tiles;
  Index per_part;
  WeightParts parts;
  int count;
};

}  // namespace

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  const ConvShape& shape = call.shape;
  const int multiprocessors = nvmatrix::gpu_info(x.device()).multiprocessors;
  const TapBox box = choose_tap_box(shape);
  const int a_lines = std::min(shape.group_filters(), kBoxSide);
  const int slices = ceil_div(static_cast<int>(std::min<Index>(x.cols(), kBoxSide)), kSliceDepth);
  const int choice = choose_tile(call.tile, multiprocessors, [&](Tile tile) {
    const WeightTiles tiles(shape, box, x.cols(), tile, multiprocessors);
    return Workload{tiles.count, tiles.parts.slabs_per_part(), slices, a_lines, box.lines(), sizeof(float)};
  });
  const WeightTiles tiles(shape, box, x.cols(), kTiles.at(choice), multiprocessors);
  with_banks(call, tiles.parts, dw, accumulate, [&](const Banks& banks) {
    launch_pipeline(call.context, choice,
                    WeightGradPass{.a_map = image_map(dy, shape.output, shape.groups, {1, 1}, a_lines),
                                   .b_map = image_map(x, shape.input, shape.groups, box.taps, box.channels),
                                   .a_lines = a_lines,
                                   .b_lines = box.lines(),
                                   .tiles = tiles.count,
                                   .slices = slices,
                                   .g = ConvGeometry(shape),
                                   .parts = tiles.parts,
                                   .row_tiles = Divisor(tiles.row_tiles),
                                   .col_tiles = Divisor(tiles.col_tiles),
                                   .box_grid = ImageRows({box.channel_boxes, box.grid.y, box.grid.x}),
                                   .box_taps = Divisor(static_cast<int>(box.taps.area())),
                                   .box_channels = box.channels,
                                   .banks = banks});
  });
}

}  // namespace cudaconv::sm90
