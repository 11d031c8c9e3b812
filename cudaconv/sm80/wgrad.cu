// The weight gradient as an implicit product. Its rows are a group's filters, its columns the rows of a filter bank,
// and its depth one part of the output's pixels and cases. The blocks that see the same filters take turns to add up
// their gradients, which gives the biases'.
#include "cudaconv/gpu/banks.h"
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/weight_parts.h"
#include "cudaconv/sm80/engine.cuh"
#include "cudaconv/sm80/kernels.h"

namespace cudaconv::sm80 {
namespace {

constexpr int kStepPacks = kStepDepth / kPackLanes;
constexpr int kMostBiasShares = 16;

struct WgradPass {
  ConvGeometry g;
  WeightParts parts;
  Divisor row_tiles, column_tiles;
  Rows x, dy;
  Banks banks;
  Index filter_step;  // bytes of dy from one of a thread's fetches to the next
  int cases;
};

struct Work {
  int part, group, column_tile;
  int first_filter, filters;  // of the whole layer, and from there to the group's end
};

// Only a ragged number of cases pays for copies of part of a pack.
template <class Engine, bool kRagged>
class Loader {
  using A = typename Engine::A;
  using B = typename Engine::B;

 public:
  __device__ Loader(const WgradPass& pass, const Work& work)
      : pass_(pass),
        work_(work),
        range_(pass.parts.slabs(work.part)),
        filters_(pinned(work.filters - A::line())),
        next_(range_.begin + A::pack()),
        bias_wait_(pass.banks.biases != nullptr && work.column_tile < pass.banks.bias_shares ? work.column_tile : -1) {
    const ConvGeometry& g = pass.g;
#pragma unroll
    for (int i = 0; i < B::kFetches; ++i) {
      const int row = work.column_tile * Engine::kColumns + B::line(i);

      const ImageCoord tap = g.bank.place(min(row, g.bank_rows - 1));
      taps_[i] = {tap.y * g.down.dilation, tap.x * g.across.dilation};
      rows_[i] = pinned(g.input.row(work.group * g.group_channels + tap.channel, taps_[i].y, taps_[i].x));
      taps_[i] = {pinned(row < g.bank_rows ? taps_[i].y : g.input.height() + g.down.padding), pinned(taps_[i].x)};
    }
    locate();
  }

  __device__ int steps() const { return ceil_div(range_.end - range_.begin, kStepPacks); }

  // Most steps stay at their pixel, and have whole packs.
  __device__ __forceinline__ void advance() {
    next_ += kStepPacks;
    x_ += kStepPacks;
    dy_ += kStepPacks * kPackBytes;
    if (next_ >= whole_end_) [[unlikely]]
      locate();
  }

  __device__ __forceinline__ void fetch(std::uint32_t a, std::uint32_t b) const {
#pragma unroll
    for (int i = 0; i < B::kFetches; ++i) {
      const bool is_inside = pass_.g.input.contains(corner_.y + taps_[i].y, corner_.x + taps_[i].x);
      copy(B::place(b, i), x_ + Index{rows_[i]} * pass_.x.packs, is_inside);
    }
    const std::byte* dy = dy_;
#pragma unroll
    for (int i = 0; i < A::kFetches; ++i, dy += pass_.filter_step)
      copy(A::place(a, i), dy, i * A::kLineStep < filters_);
  }

  // A thread adds the packs that it has fetched.
  __device__ __forceinline__ void inspect(std::uint32_t a) {
    if (bias_wait_-- != 0) [[likely]]
      return;
    bias_wait_ = pass_.banks.bias_shares - 1;
#pragma unroll
    for (int i = 0; i < A::kFetches; ++i) {
      Texel pack;
      ptx::load_pack(A::place(a, i), pack.word);
      const auto v = widen<BFloat16>(pack);
      biases_[i] += ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
    }
  }

  __device__ __forceinline__ void store_biases() const {
    if (pass_.banks.biases == nullptr || work_.column_tile >= pass_.banks.bias_shares) return;
#pragma unroll
    for (int i = 0; i < A::kFetches; ++i) {
      float sum = biases_[i];
      for (int distance = 1; distance < kStepPacks; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
      if (A::pack() == 0 && A::line(i) < work_.filters)
        pass_.banks.put_bias(work_.part, work_.column_tile, work_.first_filter + A::line(i), sum);
    }
  }

 private:
  __device__ __forceinline__ void copy(std::uint32_t target, const void* source, bool exists) const {
    if constexpr (kRagged) {
      ptx::copy_async(target, source, exists ? bytes_ : 0);
    } else {
      ptx::copy_or_zero(target, source, exists && bytes_ > 0);
    }
  }

  __device__ __forceinline__ void locate() {
    const ConvGeometry& g = pass_.g;
    const PixelTiling::Slab slab = pass_.parts.slab(next_);
    whole_end_ = min(range_.end, next_ - slab.index + pass_.cases / kPackLanes);
    bytes_ = next_ < range_.end ? min(pass_.cases - slab.index * kPackLanes, kPackLanes) * 2 : 0;
    corner_ = {g.top(slab.y), g.left(slab.x)};
    x_ = pass_.x.at(0, slab.index) + (Index{corner_.y} * g.input.width() + corner_.x) * pass_.x.packs;
    dy_ = bytes_of(pass_.dy.at(g.output.row(work_.first_filter + A::line(), slab.y, slab.x), slab.index));
  }

  const WgradPass& pass_;
  const Work& work_;
  const WeightParts::Range range_;
  const int filters_;  // from the thread's first on
  int next_, whole_end_, bytes_, bias_wait_;
  Extent corner_, taps_[B::kFetches];
  int rows_[B::kFetches];  // from the window's corner
  const Texel* x_;
  const std::byte* dy_;
  float biases_[A::kFetches] = {};
};

// Calls visit(place in the bank, sum) for each of the thread's sums that has one.
template <class Engine, class Visit>
__device__ __forceinline__ void for_each_sum(const WgradPass& pass, const Work& work, const WarpSums& sums,
                                             const Visit& visit) {
  const int filter = Engine::warp_row() + threadIdx.x % kWarpSize / 4;
  const int first_row = work.column_tile * Engine::kColumns + Engine::warp_column() + threadIdx.x % 4 * 2;
#pragma unroll
  for (int j = 0; j < kWarpSide / 4; ++j) {
    const int row = first_row + j / 2 * 8 + j % 2;
    if (row >= pass.g.bank_rows) break;
    float* const place = pass.banks.address(work.part, row, work.first_filter + filter);
#pragma unroll
    for (int i = 0; i < kWarpSide / 8; ++i) {
      if (filter + 8 * i < work.filters) visit(place[8 * i], sums[i / 2][j / 2][i % 2 * 2 + j % 2]);
    }
  }
}

template <class Engine, bool kRagged>
__global__ void __launch_bounds__(Engine::kThreads, Engine::kBlocks)
    wgrad_kernel(const __grid_constant__ WgradPass pass) {
  const ConvGeometry& g = pass.g;
  const auto [outer, row_tile] = pass.row_tiles.divide(blockIdx.x);
  const auto [bank, column_tile] = pass.column_tiles.divide(outer);
  const auto [part, group] = g.groups.divide(bank);
  const Work work{part, group, column_tile, group * g.group_filters + row_tile * Engine::kRows,
                  g.group_filters - row_tile * Engine::kRows};
  Loader<Engine, kRagged> loader(pass, work);
  await_earlier_kernels();
  WarpSums sums = {};
  Engine::multiply(loader.steps(), loader, sums);
  loader.store_biases();
  if (pass.banks.accumulate) {
    for_each_sum<Engine>(pass, work, sums, [](float& place, float sum) { place += sum; });
  } else {
    for_each_sum<Engine>(pass, work, sums, [](float& place, float sum) { place = sum; });
  }
}

struct Cut {
  int row_tiles, column_tiles;
  Index parts;
  double cycles;
};

// The parts fill one or a few waves.
Cut best_cut(const ConvShape& shape, Index packs, const Tile& tile, int multiprocessors) {
  constexpr int kMostWaves = 4;
  constexpr double kPerBankByte = 0.0008;
  Cut best{ceil_div(shape.group_filters(), tile.rows), ceil_div(static_cast<int>(shape.bank_rows()), tile.columns), 1,
           HUGE_VAL};
  const Index tiles = Index{shape.groups} * best.row_tiles * best.column_tiles;
  const Index steps = ceil_div(shape.output.pixels() * packs, kStepPacks);
  for (int waves = 0; waves <= kMostWaves * tile.blocks; ++waves) {
    const Index parts =
        shape.local ? shape.output.pixels() : std::clamp<Index>(waves * multiprocessors / tiles, 1, steps);
    const Index bank_bytes = parts > 1 && !shape.local ? 4 * parts * shape.bank_rows() * shape.output.channels : 0;
    const double cycles =
        tile.cycles(tiles * parts, static_cast<double>(ceil_div(steps, parts)), tile.per_wgrad_step, multiprocessors) +
        static_cast<double>(bank_bytes) * kPerBankByte;
    if (cycles < best.cycles) best = {best.row_tiles, best.column_tiles, parts, cycles};
  }
  return best;
}

}  // namespace

double wgrad_cycles(const ConvShape& shape, Index cases, int multiprocessors) {
  constexpr double kPerLaunch = 3750;
  constexpr double kSlack = 1.26;  // the tiles' constants are those of large layers
  double least = HUGE_VAL;
  for (const Tile& tile : kTiles)
    least = std::min(least, best_cut(shape, ceil_div(cases, kPackLanes), tile, multiprocessors).cycles);
  return kPerLaunch + kSlack * least;
}

void wgrad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, const NVMatrix* db,
           bool accumulate) {
  const ConvShape& shape = call.shape;
  const int multiprocessors = nvmatrix::gpu_info(x.device()).multiprocessors;
  const auto cut_of = [&](const Tile& tile) { return best_cut(shape, pack_count(x), tile, multiprocessors); };
  const int chosen = choose_tile(call.tile, [&](const Tile& tile) { return cut_of(tile).cycles; });
  const Tile& tile = kTiles.at(chosen);
  const Cut cut = cut_of(tile);
  const WeightParts parts(shape, pack_count(x), cut.parts, kStepPacks);
  const int blocks = checked_count(Index{parts.count()} * shape.groups * cut.row_tiles * cut.column_tiles);
  with_banks(
      call, parts.count(), {dw, db, accumulate, std::min(cut.column_tiles, kMostBiasShares)}, [&](const Banks& banks) {
        const WgradPass pass{ConvGeometry(shape),
                             parts,
                             Divisor(cut.row_tiles),
                             Divisor(cut.column_tiles),
                             Rows(&x),
                             Rows(&dy),
                             banks,
                             Rows(&dy).bytes(shape.output.pixels() * tile.threads() / kStepPacks),
                             static_cast<int>(x.cols())};
        with_tile(chosen, [&]<int kTile>() {
          start(call.context,
                x.cols() % kPackLanes != 0 ? wgrad_kernel<Engine<kTile, false>, true>
                                           : wgrad_kernel<Engine<kTile, false>, false>,
                {static_cast<unsigned>(blocks), static_cast<unsigned>(tile.threads()), tile.shared_bytes()}, pass);
        });
      });
}

}  // namespace cudaconv::sm80
