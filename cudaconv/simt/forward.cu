// The forward pass as an implicit product: rows = a group's filters, columns = output pixels and cases,
// depth = the rows of a filter bank.
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/bias.h"
#include "cudaconv/simt/passes.h"
#include "cudaconv/simt/tile_product.cuh"

namespace cudaconv::simt {
namespace {

struct Geometry : ConvGeometry {
  PixelTiling tiling;
  Divisor row_tiles;
};

template <class T, class Reader>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    forward_kernel(const Geometry g, const Reader x, const Reader weights, const BiasRef<float> bias, const Sink<T> y) {
  using Filters = AlongSide<T, kTileRows>;
  using Images = AlongSide<T, kTileCols>;
  const auto [outer, row_tile] = g.row_tiles.divide(blockIdx.x);
  const auto [pixel_tile, group] = g.groups.divide(outer);
  const PixelTiling::Tile tile = g.tiling.tile(pixel_tile);
  const int filter_begin = group * g.group_filters;
  const int filter_end = filter_begin + g.group_filters;
  const int first_filter = filter_begin / kLanes<T> * kLanes<T> + row_tile * kTileRows;
  const int filter_pack = first_filter / kLanes<T> + Filters::pack();
  const int first_channel = group * g.group_channels;
  const int bank_start = g.bank_of(tile.y, tile.x) * g.bank_rows;
  const PixelTiling::Slab source = g.tiling.slab(tile, Images::pack());
  const int top = g.top(source.y);
  const int left = g.left(source.x);

  Sums sums = {};
  const auto fetch = [&](int step) {
    Fetched<Filters, Images> fetched{};
#pragma unroll
    for (int i = 0; i < Filters::kFetches; ++i) {
      const int k = step * kDepth + Filters::line(i);
      if (k < g.bank_rows && filter_pack * kLanes<T> < filter_end) fetched.a[i] = weights(bank_start + k, filter_pack);
    }
#pragma unroll
    for (int i = 0; i < Images::kFetches; ++i) {
      const int k = step * kDepth + Images::line(i);
      const Place tap = g.bank.place(k);
      if (source.valid && k < g.bank_rows && g.input.contains(top + tap.y, left + tap.x)) {
        fetched.b[i] = x(g.input.row(first_channel + tap.channel, top + tap.y, left + tap.x), source.index);
      }
    }
    return fetched;
  };
  tile_product<T, Filters, Images>(ceil_div(g.bank_rows, kDepth), fetch, sums);

  for_each_pack<T>(sums, [&](int pack, int tile_row, Pack<T> values) {
    const PixelTiling::Slab slab = g.tiling.slab(tile, pack);
    const int filter = first_filter + tile_row;
    if (!slab.valid || filter < filter_begin || filter >= filter_end) return;
    const int row = g.output.row(filter, slab.y, slab.x);
    const float shift = bias.get(filter, row);
    for (float& value : values.lane) value += shift;
    y.store(row, slab.index, values);
  });
}

}  // namespace

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  const ConvShape& shape = call.shape;
  launch_with_readers(call.context, x, weights, [&]<class T>(auto x_reader, auto weight_reader) {
    const int row_tiles = ceil_div(covered_filters(shape, kLanes<T>), kTileRows);
    const Geometry geometry{ConvGeometry(shape), PixelTiling(shape, false, pack_count(x), kTileCols / kLanes<T>),
                            Divisor(row_tiles)};
    forward_kernel<<<checked_count(geometry.tiling.tiles() * shape.groups * row_tiles), kThreads, 0,
                     nvmatrix::gpu::activate(call.context)>>>(geometry, x_reader, weight_reader,
                                                              BiasRef<float>(bias, shape), Sink<T>(y));
  });
}

}  // namespace cudaconv::simt
