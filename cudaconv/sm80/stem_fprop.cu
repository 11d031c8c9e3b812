// A stem's forward pass; see stem.cuh. A pooled column has three of the convolution's. The first of these is also its
// neighbour's last, and is made twice so that no values pass between blocks.
#include "cudaconv/gpu/row_sums.cuh"
#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/kernel/texels.h"
#include "cudaconv/sm80/kernels.h"
#include "cudaconv/sm80/stem.cuh"
#include "cudaconv/sm80/tile_sums.h"

namespace cudaconv::sm80::stem {
namespace {

constexpr int kBlocks = 3;  // on each multiprocessor

struct Forward {
  Sweep sweep;
  Rows pooled;
  const float* scales;
  TileSums sums;
  std::uint8_t* argmax;
  Index argmax_stride;
};

template <int kSlices>
class Pooler {
 public:
  __device__ __forceinline__ explicit Pooler(const Forward& pass)
      : pass_(pass), windows_(pass.sweep), signs_{sign_of(scale(0)), sign_of(scale(1))}, filters_(pass.sweep, signs_) {}

  __device__ __forceinline__ void run() {
    pass_.sweep.for_each_piece([&](const Piece& piece) { pool(piece); });
    for (int i = 0; i < 2; ++i) sums_[i].x = signs_[i] != 0 ? -sums_[i].x : sums_[i].x;
    const float2 total = over_quad(sums_);
    const int own = threadIdx.x % 4;
    if (pass_.sums && own < 2 && pass_.sweep.has_filter(own)) pass_.sums.put(Sweep::filter(own), blockIdx.x, total);
  }

 private:
  __device__ float scale(int i) const {
    return pass_.scales != nullptr && pass_.sweep.has_filter(i) ? pass_.scales[Sweep::filter(i)] : 1;
  }

  // A piece starts with the row above its first, which it shares with the piece above.
  __device__ __forceinline__ void pool(const Piece& piece) {
    const Sweep& sweep = pass_.sweep;
    const int first = max(2 * piece.first_row - 1, 0), end = min(2 * piece.end_row, sweep.height);
    const bool exists[kPoolSide] = {piece.column > 0, true, 2 * piece.column + 1 < sweep.width};
    const int first_across = exists[0] ? 0 : 1;
    PackedMax maxima = PackedMax::empty(kPoolSide + first_across);
    windows_.open(piece.first_pack, first, 2 * piece.column - 1);
#pragma unroll 1
    for (int y = first; y < end; ++y) {
      Outputs outputs[kPoolSide] = {};
      windows_.wait_for_row();
      filters_.convolve(windows_, outputs);
      windows_.move_down();
      Texel values[kPoolSide];
#pragma unroll
      for (int k = 0; k < 4 * kPoolSide; ++k) {
        const float* const pair = &outputs[k / 4][k % 2][k % 4 / 2 * 2];
        values[k / 4].word[k % 4] = to_bfloat16_pair(pair[0], pair[1]);
      }
      const auto offer = [&](int down) {
#pragma unroll
        for (int x = 0; x < kPoolSide; ++x) {
          if (exists[x]) maxima.offer(values[x], down * kPoolSide + x);
        }
      };
      if (y >= 2 * piece.first_row) {
        add_to_sums(outputs[1]);
        if (exists[2]) add_to_sums(outputs[2]);
        offer(1 + y % 2);
        if (y % 2 == 1 || y + 1 == end) store(maxima, piece, y / 2);
      }
      if (y % 2 == 1) {
        maxima = PackedMax::empty(first_across);
        offer(0);
      }
    }
  }

  // The outputs past the last case are zeros.
  __device__ __forceinline__ void add_to_sums(const Outputs& outputs) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float a = outputs[0][2 * i], b = outputs[0][2 * i + 1], c = outputs[1][2 * i], d = outputs[1][2 * i + 1];
      sums_[i].x += a + b + c + d;
      sums_[i].y += a * a + b * b + c * c + d * d;
    }
  }

  // A thread's four bytes of the argmax lie together.
  __device__ __forceinline__ void store(const PackedMax& maxima, const Piece& piece, int y) const {
    const int word = threadIdx.x % 4;
    const PlaceBytes places = maxima.places();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (!pass_.sweep.has_filter(i)) continue;
      const int row = pass_.sweep.pooled.row(Sweep::filter(i), y, piece.column);
      Texel* const packs = pass_.pooled.at(row, piece.first_pack);
      packs[0].word[word] = maxima.best().word[2 * i] ^ signs_[i];
      if ((piece.first_pack + 1) * kPackLanes < pass_.sweep.cases)
        packs[1].word[word] = maxima.best().word[2 * i + 1] ^ signs_[i];
      if (pass_.argmax == nullptr) continue;
      store_aligned(pass_.argmax + row * pass_.argmax_stride + piece.first_pack * kPackLanes + 4 * word,
                    Words<1>{{places.word[i]}});
    }
  }

  const Forward& pass_;
  Windows<kSlices> windows_;
  Pair signs_[2];
  Filters<kSlices> filters_;
  float2 sums_[2] = {};
};

template <int kSlices>
__global__ void __launch_bounds__(kThreads, kBlocks) stem_fprop_kernel(const __grid_constant__ Forward pass) {
  await_earlier_kernels();
  Pooler<kSlices>(pass).run();
}

}  // namespace
}  // namespace cudaconv::sm80::stem

namespace cudaconv::sm80 {

void stem_fprop(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* scales,
                const StemResults& results) {
  using namespace stem;
  const Sweep sweep(shape, x, weights, kPoolSide, kBlocks);
  with_tile_sums(context, results.sums, sweep.blocks, 0, [&](const TileSums& sums) {
    start(context, sweep.has_few_slices() ? stem_fprop_kernel<kFewSlices> : stem_fprop_kernel<kMostSlices>,
          sweep.grid(),
          Forward{sweep, Rows(&results.pooled), data_of<float>(scales), sums, data_of<std::uint8_t>(results.argmax),
                  Stem::argmax_cols(x.cols())});
  });
}

}  // namespace cudaconv::sm80
