// The input gradient as an implicit product: rows = a group's channels, columns = slabs of the input, depth = the taps
// that reach those slabs, times the group's filters, 64 of them a step. A is weights, one line a channel; B is the
// output's gradient, one line a filter.
#include "cudaconv/sm90/image_pass.cuh"
#include "cudaconv/sm90/passes.h"
#include "cudaconv/sm90/tensor_maps.h"

namespace cudaconv::sm90 {
namespace {

struct InputGradPass : ImagePass {
  static constexpr bool kAlongM = false;
  static constexpr bool kAlongN = true;

  int filter_boxes;

  // Along one axis, given the taps of the tile's first and last pixel.
  static __device__ Range useful_taps(ReachingTaps first, ReachingTaps last, int outputs) {
    return {max(0, first.output - outputs + 1), min(last.count, last.output + 1)};
  }

  template <class Shape>
  __device__ ImageWork work(int index) const {
    const auto [outer, row_tile] = row_tiles.divide(index);
    const auto [pixel_tile, group] = g.groups.divide(outer);
    const PixelTiling::Tile tile = tiling.tile(pixel_tile);
    const Bounds pixels = bounds<Shape>(tile);
    const Range channels{group * g.group_channels, (group + 1) * g.group_channels};
    Range down{}, across{};
    if (pixels.y.size() > 0) {
      down = useful_taps(g.taps_down(pixels.y.begin), g.taps_down(pixels.y.end - 1), g.output.height());
      across = useful_taps(g.taps_across(pixels.x.begin), g.taps_across(pixels.x.end - 1), g.output.width());
    }
    return {tile,
            group,
            channels.begin + row_tile * Shape::kRowBoxes * kBoxSide,
            channels,
            down,
            across,
            down.size() * across.size() * filter_boxes};
  }

  template <class Shape>
  __device__ void produce(const ImageWork& work, Ring<Shape>& ring) const {
    int first[Shape::kColBoxes], last_y[Shape::kColBoxes], last_x[Shape::kColBoxes];
#pragma unroll
    for (int i = 0; i < Shape::kColBoxes; ++i) {
      const PixelTiling::Slab slab = tiling.slab(work.tile, i);
      first[i] = first_case(slab);
      last_y[i] = g.taps_down(slab.y).output;
      last_x[i] = g.taps_across(slab.x).output;
    }
    const ReachingTaps down = g.taps_down(work.tile.y);
    const ReachingTaps across = g.taps_across(work.tile.x);
    const int channel = work.first_channel - work.channels.begin;
    const int group_start = work.group * g.group_filters;
    // The weights' box starts at an aligned filter. Those before the group's first meet zeros in the gradient's box.
    const int lead = group_start % kLanes<BFloat16>;
    for (int y = work.down.begin; y < work.down.end; ++y) {
      for (int x = work.across.begin; x < work.across.end; ++x) {
        const int bank = g.bank_of(down.output - y, across.output - x);
        for (int part = 0; part < filter_boxes; ++part) {
          const int filter = part * kBoxSide - lead;
          const Stage<Shape> stage = ring.acquire();
#pragma unroll
          for (int i = 0; i < Shape::kRowBoxes; ++i) {
            ptx::load_box(stage.a(i), a_map, stage.filled, group_start + filter, across.first + x * g.stride_x.value(),
                          down.first + y * g.stride_y.value(), channel + i * kBoxSide, bank);
          }
#pragma unroll
          for (int i = 0; i < Shape::kColBoxes; ++i) {
            ptx::load_box(stage.b(i), b_map, stage.filled, first[i], last_x[i] - x, last_y[i] - y, filter, work.group);
          }
        }
      }
    }
  }
};

}  // namespace

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  const ConvShape& shape = call.shape;
  const int filters = covered_filters(shape, kLanes<BFloat16>);
  const int filter_boxes = ceil_div(filters, kBoxSide);
  const int a_lines = std::min(shape.group_channels(), kBoxSide);
  const int b_lines = std::min(round_up(filters, kSliceDepth), kBoxSide);
  const int slices = b_lines / kSliceDepth;
  const Index steps = ceil_div(shape.kernel.area(), shape.stride.area()) * filter_boxes;
  const int choice = choose_tile(call.tile, nvmatrix::gpu_info(dy.device()).multiprocessors, [&](Tile tile) {
    return Workload{ImageTiles(shape, true, dy.cols(), tile).count, steps, slices, a_lines, b_lines, sizeof(BFloat16)};
  });
  const ImageTiles tiles(shape, true, dy.cols(), kTiles.at(choice));
  const ImagePass pass{.a_map = weight_map(weights, shape, {1, 1}, a_lines),
                       .b_map = image_map(dy, shape.output, shape.groups, {1, 1}, b_lines),
                       .a_lines = a_lines,
                       .b_lines = b_lines,
                       .tiles = tiles.count,
                       .slices = slices,
                       .g = ConvGeometry(shape),
                       .tiling = tiles.tiling,
                       .row_tiles = Divisor(tiles.row_tiles),
                       .target = ImageRows(shape.input),
                       .cases = static_cast<int>(dy.cols()),
                       .bias = {},
                       .sink = Sink<BFloat16>(dx)};
  launch_pipeline(call.context, choice, InputGradPass{pass, filter_boxes});
}

}  // namespace cudaconv::sm90
