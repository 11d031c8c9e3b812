// The forward pass as an implicit product: rows = a group's filters, columns = slabs of the output, depth = taps and
// channels, one TapBox a step. A is weights and B is images, both with one line for each tap and channel.
// Taps that lie in the padding for all of a tile's slabs are skipped.
#include "cudaconv/sm90/image_pass.cuh"
#include "cudaconv/sm90/passes.h"
#include "cudaconv/sm90/tensor_maps.h"

namespace cudaconv::sm90 {
namespace {

struct ForwardPass : ImagePass {
  static constexpr bool kAlongM = true;
  static constexpr bool kAlongN = true;

  TapBox box;

  // Along one axis, for windows that start from `first` to `last`.
  static __device__ Range useful_taps(int first, int last, int length, int boxes) {
    return boxes == 1 ? Range{0, 1} : Range{max(0, -last), min(boxes, length - first)};
  }

  template <class Shape>
  __device__ ImageWork work(int index) const {
    const auto [outer, row_tile] = row_tiles.divide(index);
    const auto [pixel_tile, group] = g.groups.divide(outer);
    const PixelTiling::Tile tile = tiling.tile(pixel_tile);
    const Bounds pixels = bounds<Shape>(tile);
    const Range filters{group * g.group_filters, (group + 1) * g.group_filters};
    const Range down = useful_taps(g.top(pixels.y.begin), g.top(pixels.y.end - 1), g.input.height(), box.grid.y);
    const Range across = useful_taps(g.left(pixels.x.begin), g.left(pixels.x.end - 1), g.input.width(), box.grid.x);
    const int first_filter =
        filters.begin / kLanes<BFloat16> * kLanes<BFloat16> + row_tile * Shape::kRowBoxes * kBoxSide;
    return {tile, group, first_filter, filters, down, across, down.size() * across.size() * box.channel_boxes};
  }

  template <class Shape>
  __device__ void produce(const ImageWork& work, Ring<Shape>& ring) const {
    int first[Shape::kColBoxes], top[Shape::kColBoxes], left[Shape::kColBoxes];
#pragma unroll
    for (int i = 0; i < Shape::kColBoxes; ++i) {
      const PixelTiling::Slab slab = tiling.slab(work.tile, i);
      first[i] = first_case(slab);
      top[i] = g.top(slab.y);
      left[i] = g.left(slab.x);
    }
    const int bank = g.bank_of(work.tile.y, work.tile.x);
    for (int y = work.down.begin; y < work.down.end; ++y) {
      for (int x = work.across.begin; x < work.across.end; ++x) {
        for (int part = 0; part < box.channel_boxes; ++part) {
          const int channel = part * box.channels;
          const Stage<Shape> stage = ring.acquire();
#pragma unroll
          for (int i = 0; i < Shape::kRowBoxes; ++i) {
            ptx::load_box(stage.a(i), a_map, stage.filled, work.first_channel + i * kBoxSide, x, y, channel, bank);
          }
#pragma unroll
          for (int i = 0; i < Shape::kColBoxes; ++i) {
            ptx::load_box(stage.b(i), b_map, stage.filled, first[i], left[i] + x, top[i] + y, channel, work.group);
          }
        }
      }
    }
  }
};

}  // namespace

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  const ConvShape& shape = call.shape;
  const TapBox box = choose_tap_box(shape);
  const int slices = ceil_div(box.lines(), kSliceDepth);
  const int choice = choose_tile(call.tile, nvmatrix::gpu_info(x.device()).multiprocessors, [&](Tile tile) {
    return Workload{ImageTiles(shape, false, x.cols(), tile).count,
                    box.boxes(),
                    slices,
                    box.lines(),
                    box.lines(),
                    sizeof(BFloat16)};
  });
  const ImageTiles tiles(shape, false, x.cols(), kTiles.at(choice));
  const ImagePass pass{.a_map = weight_map(weights, shape, box.taps, box.channels),
                       .b_map = image_map(x, shape.input, shape.groups, box.taps, box.channels),
                       .a_lines = box.lines(),
                       .b_lines = box.lines(),
                       .tiles = tiles.count,
                       .slices = slices,
                       .g = ConvGeometry(shape),
                       .tiling = tiles.tiling,
                       .row_tiles = Divisor(tiles.row_tiles),
                       .target = ImageRows(shape.output),
                       .cases = static_cast<int>(x.cols()),
                       .bias = BiasRef<float>(bias, shape),
                       .sink = Sink<BFloat16>(y)};
  launch_pipeline(call.context, choice, ForwardPass{pass, box});
}

}  // namespace cudaconv::sm90
