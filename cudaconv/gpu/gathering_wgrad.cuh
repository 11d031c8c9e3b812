// The weight gradient as an implicit product, whose packs are gathered with cp.async. Its rows are a group's filters,
// its columns the rows of a filter bank, and its depth one part of the output's pixels and cases. The blocks that see
// the same filters take turns to add up their gradients, which gives the biases'.
#pragma once

#include "cudaconv/gpu/banks.h"
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/weight_parts.h"
#include "cudaconv/sm80/engine.cuh"

namespace cudaconv::gathered_wgrad {

using sm80::bytes_of;
using sm80::kPackBytes;
using sm80::kPackLanes;
using sm80::pinned;
using sm80::Rows;

struct Pass {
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

__device__ __forceinline__ Work work_of_block(const Pass& pass, int tile_rows) {
  const ConvGeometry& g = pass.g;
  const auto [outer, row_tile] = pass.row_tiles.divide(blockIdx.x);
  const auto [bank, column_tile] = pass.column_tiles.divide(outer);
  const auto [part, group] = g.groups.divide(bank);
  return {part, group, column_tile, group * g.group_filters + row_tile * tile_rows,
          g.group_filters - row_tile * tile_rows};
}

/// As sm80::Engine::multiply() wants it. Only with kRagged can it copy part of a pack, which costs more.
template <class Engine, bool kRagged>
class Loader {
  using A = typename Engine::A;
  using B = typename Engine::B;

  static constexpr int kStepPacks = A::kPacks;

 public:
  __device__ Loader(const Pass& pass, const Work& work)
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
      sm80::ptx::load_pack(A::place(a, i), pack.word);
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
      sm80::ptx::copy_async(target, source, exists ? bytes_ : 0);
    } else {
      sm80::ptx::copy_or_zero(target, source, exists && bytes_ > 0);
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

  const Pass& pass_;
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

/// A block has one tile, and one part of its depth.
struct Cut {
  int rows, columns;
  Index parts;
  int step_packs, threads, shared_bytes;
};

inline void launch(const ConvCall& call, void (*kernel)(Pass), const Cut& cut, const NVMatrix& x, const NVMatrix& dy,
                   ParameterGrads grads) {
  constexpr int kMostBiasShares = 16;
  const ConvShape& shape = call.shape;
  const int row_tiles = ceil_div(shape.group_filters(), cut.rows);
  const int column_tiles = ceil_div(static_cast<int>(shape.bank_rows()), cut.columns);
  const WeightParts parts(shape, pack_count(x), cut.parts, cut.step_packs);
  const int blocks = checked_count(Index{parts.count()} * shape.groups * row_tiles * column_tiles);
  grads.bias_shares = std::min(column_tiles, kMostBiasShares);
  with_banks(call, parts.count(), grads, [&](const Banks& banks) {
    start(call.context, kernel, {static_cast<unsigned>(blocks), static_cast<unsigned>(cut.threads), cut.shared_bytes},
          Pass{ConvGeometry(shape), parts, Divisor(row_tiles), Divisor(column_tiles), Rows(&x), Rows(&dy), banks,
               Rows(&dy).bytes(shape.output.pixels() * cut.threads / cut.step_packs), static_cast<int>(x.cols())});
  });
}

}  // namespace cudaconv::gathered_wgrad
