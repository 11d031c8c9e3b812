// The weight gradient as an implicit product: rows = a group's filters, columns = the rows of a filter bank,
// depth = one part of the output pixels and cases.
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/weight_parts.h"
#include "cudaconv/simt/passes.h"
#include "cudaconv/simt/tile_product.cuh"

namespace cudaconv::simt {
namespace {

// A shorter part would spend more on writing its bank than on summing it.
constexpr int kMinStepsPerPart = 8;

struct Geometry : ConvGeometry {
  WeightParts parts;
  Divisor row_tiles, col_tiles;
  int cases;
};

template <class T, class Reader>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    weight_grad_kernel(const Geometry g, const Reader x, const Reader dy, const Banks banks) {
  using Gradients = AlongDepth<T, kTileRows>;
  using Images = AlongDepth<T, kTileCols>;
  const auto [outer, row_tile] = g.row_tiles.divide(blockIdx.x);
  const auto [bank_index, col_tile] = g.col_tiles.divide(outer);
  const auto [part, group] = g.groups.divide(bank_index);
  const int first_filter = group * g.group_filters + row_tile * kTileRows;
  const int filter_end = (group + 1) * g.group_filters;
  const int first_channel = group * g.group_channels;
  const int first_row = col_tile * kTileCols;
  const WeightParts::Range range = g.parts.slabs(part);

  Sums sums = {};
  const auto fetch = [&](int step) {
    Fetched<Gradients, Images> fetched{};
    const int index = range.begin + step * Images::kPacks + Images::pack();
    if (index >= range.end) return fetched;
    const PixelTiling::Slab slab = g.parts.slab(index);
    fetched.lanes = {0, g.cases - slab.index * kLanes<T>};
#pragma unroll
    for (int i = 0; i < Gradients::kFetches; ++i) {
      const int filter = first_filter + Gradients::line(i);
      if (filter < filter_end) fetched.a[i] = dy(g.output.row(filter, slab.y, slab.x), slab.index);
    }
#pragma unroll
    for (int i = 0; i < Images::kFetches; ++i) {
      const int row = first_row + Images::line(i);
      const Place tap = g.bank.place(row);
      const int in_y = g.top(slab.y) + tap.y;
      const int in_x = g.left(slab.x) + tap.x;
      if (row < g.bank_rows && g.input.contains(in_y, in_x)) {
        fetched.b[i] = x(g.input.row(first_channel + tap.channel, in_y, in_x), slab.index);
      }
    }
    return fetched;
  };
  tile_product<T, Gradients, Images>(ceil_div(range.end - range.begin, Images::kPacks), fetch, sums);

#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int row = first_row + thread_col(j);
      const int filter = first_filter + thread_row(i);
      if (row < g.bank_rows && filter < filter_end) banks.put(part, row, filter, sums[i][j]);
    }
  }
}

}  // namespace

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  const ConvShape& shape = call.shape;
  const int row_tiles = ceil_div(shape.group_filters(), kTileRows);
  const int col_tiles = ceil_div(static_cast<int>(shape.bank_rows()), kTileCols);
  const Index tiles_per_part = Index{shape.groups} * row_tiles * col_tiles;
  const Index resident = Index{nvmatrix::gpu_info(x.device()).multiprocessors} * kBlocksPerMultiprocessor;
  const Index most_parts = ceil_div(shape.output.pixels() * x.cols(), kDepth * kMinStepsPerPart);
  const Geometry geometry{
      ConvGeometry(shape),
      WeightParts(shape, pack_count(x), std::clamp<Index>(resident / tiles_per_part, 1, most_parts)),
      Divisor(row_tiles), Divisor(col_tiles), static_cast<int>(x.cols())};
  with_banks(call, geometry.parts, dw, accumulate, [&](const Banks& banks) {
    launch_with_readers(call.context, x, dy, [&]<class T>(auto x_reader, auto dy_reader) {
      weight_grad_kernel<T><<<checked_count(tiles_per_part * geometry.parts.count()), kThreads, 0,
                              nvmatrix::gpu::activate(call.context)>>>(geometry, x_reader, dy_reader, banks);
    });
  });
}

}  // namespace cudaconv::simt
