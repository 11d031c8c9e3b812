// The weight gradient under a 2x2 max pool. The rows are filters, the columns are rows of the filter bank, and a step
// is 32 cases of one pooled pixel. The depth may be in any order, so a thread's packs are fragments just as they are
// loaded, and each warp works alone, without shared memory. One more column, of ones, gives the bias gradient.
#include "cudaconv/gpu/banks.h"
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/kernel/pack_masks.h"
#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/sm80/engine.cuh"
#include "cudaconv/sm80/kernels.h"

namespace cudaconv::sm80 {
namespace {

constexpr int kThreads = 128;
constexpr int kBlocks = 2;  // on each multiprocessor
constexpr int kStepPacks = 4;
constexpr int kRowRuns = 8, kColumnRuns = 4;  // of 8, in a warp's tile

struct PooledWgrad {
  ConvGeometry g;
  ImageRows pooled;
  Rows x, dy;
  const std::uint8_t* argmax;
  Index argmax_stride;
  Divisor tiles, row_tiles, slabs, width;
  int parts, steps, cases;
  Banks banks;
};

using Sums = float[kRowRuns / 2][kColumnRuns][4];

class Warp {
 public:
  __device__ Warp(const PooledWgrad& pass, int tile)
      : pass_(pass),
        first_filter_(pass.row_tiles.divide(tile).remainder * 8 * kRowRuns + threadIdx.x % kWarpSize / 4),
        first_column_(pass.row_tiles.divide(tile).quotient * 8 * kColumnRuns) {
#pragma unroll
    for (int j = 0; j < kColumnRuns; ++j) taps_[j] = pass.g.bank.place(column_of(j));
  }

  __device__ __forceinline__ void add(int step, Sums& sums) const {
    const ConvGeometry& g = pass_.g;
    const auto [pixel, slab] = pass_.slabs.divide(step);
    const auto [y, x] = pass_.width.divide(pixel);
    const int pack = slab * kStepPacks + threadIdx.x % kStepPacks;
    const int bytes = (pass_.cases - pack * kPackLanes) * int{sizeof(BFloat16)};
    Texel grads[kRowRuns] = {};
    PlaceBytes places[kRowRuns] = {};
#pragma unroll
    for (int i = 0; i < kRowRuns; ++i) {
      if (bytes <= 0 || first_filter_ + 8 * i >= g.group_filters) continue;
      const int row = pass_.pooled.row(first_filter_ + 8 * i, y, x);
      grads[i] = *pass_.dy.at(row, pack);
      places[i] = load_aligned<PlaceBytes>(pass_.argmax + row * pass_.argmax_stride + pack * kPackLanes);
    }
    Texel windows[4][kColumnRuns];
#pragma unroll
    for (int i = 0; i < 4 * kColumnRuns; ++i) {
      const int corner = i / kColumnRuns, j = i % kColumnRuns;
      const int top = g.down.start(2 * y + corner / 2) + taps_[j].y,
                left = g.across.start(2 * x + corner % 2) + taps_[j].x;
      const Pair fill = column_of(j) == g.bank_rows ? ptx::kPairOfOnes : 0;
      windows[corner][j] = {{fill, fill, fill, fill}};
      if (bytes > 0 && column_of(j) < g.bank_rows && g.input.contains(top, left))
        windows[corner][j] = *pass_.x.at(g.input.row(taps_[j].channel, top, left), pack);
    }
    if (bytes < kPackBytes) [[unlikely]] {
      const Texel cases = first_bytes(bytes);
      for (Texel& each : grads) each = masked(each, cases);
#pragma unroll
      for (int i = 0; i < 4 * kColumnRuns; ++i)
        windows[i / kColumnRuns][i % kColumnRuns] = masked(windows[i / kColumnRuns][i % kColumnRuns], cases);
    }
#pragma unroll
    for (int k = 0; k < 4 * kRowRuns / 2; ++k) {
      const int corner = k / (kRowRuns / 2), i = k % (kRowRuns / 2);
      const Texel upper = won_by(grads[2 * i], places[2 * i], corner),
                  lower = won_by(grads[2 * i + 1], places[2 * i + 1], corner);
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        const std::uint32_t a[4] = {upper.word[word], lower.word[word], upper.word[word + 1], lower.word[word + 1]};
#pragma unroll
        for (int j = 0; j < kColumnRuns; ++j)
          ptx::mma(sums[i][j], a, windows[corner][j].word[word], windows[corner][j].word[word + 1]);
      }
    }
  }

  __device__ __forceinline__ void store(int part, const Sums& sums) const {
#pragma unroll
    for (int k = 0; k < 2 * kRowRuns * kColumnRuns; ++k) {
      const int i = k / (2 * kColumnRuns), j = k / 2 % kColumnRuns;
      const int filter = first_filter_ + 8 * i, column = first_column_ + 8 * j + threadIdx.x % 4 * 2 + k % 2;
      const float sum = sums[i / 2][j][i % 2 * 2 + k % 2];
      if (filter >= pass_.g.group_filters) continue;
      if (column < pass_.g.bank_rows) pass_.banks.put(part, column, filter, sum);
      if (column == pass_.g.bank_rows && pass_.banks.biases != nullptr) pass_.banks.put_bias(part, 0, filter, sum);
    }
  }

 private:
  // Whose values the thread loads.
  __device__ int column_of(int run) const { return first_column_ + 8 * run + threadIdx.x % kWarpSize / 4; }

  const PooledWgrad& pass_;
  const int first_filter_, first_column_;
  ImageCoord taps_[kColumnRuns];
};

__global__ void __launch_bounds__(kThreads, kBlocks) pooled_wgrad_kernel(const __grid_constant__ PooledWgrad pass) {
  const auto [part, tile] = pass.tiles.divide((blockIdx.x * kThreads + threadIdx.x) / kWarpSize);
  const Warp warp(pass, tile);
  await_earlier_kernels();
  if (part >= pass.parts) return;
  Sums sums = {};
#pragma unroll 1
  for (int step = part; step < pass.steps; step += pass.parts) warp.add(step, sums);
  warp.store(part, sums);
}

}  // namespace

void pooled_wgrad(Context& context, const ConvShape& conv, const NVMatrix& x, const NVMatrix& dy,
                  const NVMatrix& argmax, const ParameterGrads& grads) {
  constexpr int kWarps = kThreads / kWarpSize;
  const ImageShape pooled{conv.output.channels, conv.output.height / 2, conv.output.width / 2};
  const int row_tiles = ceil_div(pooled.channels, 8 * kRowRuns);
  const int tiles = checked_count(row_tiles * ceil_div(conv.bank_rows() + 1, 8 * kColumnRuns));
  const int slabs = checked_count(ceil_div(pack_count(x), kStepPacks));
  const int steps = checked_count(pooled.pixels() * slabs);
  const int parts = std::clamp(nvmatrix::gpu_info(x.device()).multiprocessors * kBlocks * kWarps / tiles, 1, steps);
  with_banks({context, conv, {}}, parts, grads, [&](const Banks& banks) {
    start(context, pooled_wgrad_kernel, {static_cast<unsigned>(ceil_div(parts * tiles, kWarps)), kThreads},
          PooledWgrad{ConvGeometry(conv), ImageRows(pooled), Rows(&x), Rows(&dy), argmax.data<std::uint8_t>(),
                      argmax.stride(), Divisor(tiles), Divisor(row_tiles), Divisor(slabs), Divisor(pooled.width), parts,
                      steps, static_cast<int>(x.cols()), banks});
  });
}

}  // namespace cudaconv::sm80
