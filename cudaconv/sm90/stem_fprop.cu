// A stem's forward pass; see column_sweep.cuh. A warpgroup takes one pooled column, and so three of the convolution's.
// The first of these is also its neighbour's last, and is made twice so that no values pass between them.
#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/stem.cuh"

namespace cudaconv::sm90::sweep {
namespace {

constexpr int kColumns = 2 * kWarpgroups + 1;
constexpr int kStages = 6;
constexpr Rings rings() { return {Stem::kBands, kStages, 0}; }
constexpr int kColumnBytes = rings().column_bytes();
constexpr int kWarpResultBytes = kRowsPerWarp * kLineBytes;
constexpr int kBoxBytes = kColumns * kColumnBytes + kMultiplyingWarps * kWarpResultBytes;
static_assert(kBoxBytes <= kBoxSpace);

struct Forward {
  Sweep sweep;
  StripMaps pooled_maps;
  Ref<BFloat16> weights;
  const float* scales;
  ChannelSums sums;
  std::uint8_t* argmax;
  Index argmax_stride;
  Extent pooled;
  Divisor strip_rows;
  int tail_packs;  // of a strip
};

// A piece starts with the row above its first, which it shares with the piece above.
__device__ inline int first_output_row(const Piece& piece) { return max(2 * piece.first_row - 1, 0); }

__device__ __forceinline__ void load(const Sweep& sweep, SharedAddress bands, Ring ring) {
  sweep.for_each_piece([&](const Piece& piece) {
    const int end = min(2 * piece.end_row, sweep.height()) + Stem::kBands.count - 1;
#pragma unroll 1
    for (int y = first_output_row(piece); y < end; ++y)
      sweep.load_bands<kColumns>(ring, rings(), bands, piece, y, 2 * piece.first_column - 1);
  });
}

// The first strip has no row above it. Each word of a thread's packs has two of a further eight cases.
__device__ __forceinline__ Texel without_first(int eights, int pack, Texel values) {
#pragma unroll
  for (int i = 0; i < 4; ++i) values.word[i] = pack % 2 * 4 + i < eights ? PackedMax::kLeast : values.word[i];
  return values;
}

// The largest values so far in a pool's window.
struct Maxima {
  __device__ explicit Maxima(int place) : Maxima(PackedMax::empty(place)) {}
  __device__ explicit Maxima(const PackedMax& each) : of{each, each, each, each} {}

  PackedMax of[kPacks];
};

class Pooler {
 public:
  __device__ __forceinline__ Pooler(const Forward& pass, const SharedSpace& space, const Ring& ring, int warp)
      : pass_(pass),
        window_(ring, rings()),
        rows_(pass.sweep.rows_of(warp)),
        turns_(warp / kGroupWarps),
        warp_(warp),
        bands_(space.boxes + 2 * (warp / kGroupWarps) * kColumnBytes),
        results_(space.boxes + kColumns * kColumnBytes + warp * kWarpResultBytes),
        signs_{sign_of(scale(0)), sign_of(scale(1))},
        filters_(pass.sweep, pass.weights, rows_, signs_) {}

  __device__ __forceinline__ void run() {
    pass_.sweep.for_each_piece(
        [&](const Piece& piece) { with_cases(piece, [&]<int kCases>() { pool<kCases>(piece); }); });
    if (lane_index() == 0) ptx::wait_until_stores_have_read();
    if (!pass_.sums) return;
    for (int i = 0; i < 2; ++i) sums_[i].x = signs_[i] != 0 ? -sums_[i].x : sums_[i].x;
    pass_.sums.clear(rows_, warp_ / kGroupWarps);
    pass_.sums.store(rows_, warp_ / kGroupWarps, over_quad(sums_));
  }

 private:
  __device__ float scale(int i) const {
    return pass_.scales != nullptr && rows_.has(i) ? pass_.scales[rows_.channel(i)] : 1;
  }

  template <int kCases>
  __device__ __forceinline__ void pool(const Piece& piece) {
    const int column = piece.first_column + warp_ / kGroupWarps;
    const int first_across = column == 0 ? 1 : 0;
    Maxima maxima((piece.first_row == 0 ? kPoolSide : 0) + first_across);
    window_.open();
    if (piece.first_row > 0) {
      const int outside = kCases == kLineLength && piece.in_strips && piece.first_row == 1 ? pass_.tail_packs : 0;
      convolve_row<kCases, false>(column, [&](int pack, const Texel& values, int x) {
        maxima.of[pack].offer(without_first(outside, pack, values), x);
      });
    }
#pragma unroll 1
    for (int row = piece.first_row; row < piece.end_row; ++row) {
      convolve_row<kCases, true>(
          column, [&](int pack, const Texel& values, int x) { maxima.of[pack].offer(values, kPoolSide + x); });
      Maxima next(first_across);
      if (2 * row + 1 < pass_.sweep.height()) {
        convolve_row<kCases, true>(column, [&](int pack, const Texel& values, int x) {
          maxima.of[pack].offer(values, 2 * kPoolSide + x);
          next.of[pack].offer(values, x);
        });
      }
      if (column < pass_.pooled.x) store<kCases>(maxima, piece.first_case, piece.in_strips ? row - 1 : row, column);
      maxima = next;
    }
    window_.close();
  }

  // Calls offer(pack, values, x) for the outputs that exist in the next row of a pool's window.
  template <int kCases, bool kSums, class Offer>
  __device__ __forceinline__ void convolve_row(int column, const Offer& offer) {
    Outputs<kCases> outputs[kPoolSide];
    const auto take = [&](int x) {
      ptx::pin(outputs[x]);
      if (static_cast<unsigned>(2 * column - 1 + x) >= static_cast<unsigned>(pass_.sweep.width())) return;
      if (kSums && x > 0) add_to_sums(outputs[x]);
      for_each_pack<kCases>([&](int pack) { offer(pack, rounded_pack(outputs[x], pack), x); });
    };
    window_.wait_for_last_band();
    turns_.take();
#pragma unroll
    for (int x = 0; x < kPoolSide; ++x) filters_.convolve(window_, bands_ + x * kColumnBytes, outputs[x]);
    turns_.pass();
    ptx::wgmma_wait<2>();
    take(0);
    ptx::wgmma_wait<1>();
    take(1);
    ptx::wgmma_wait<0>();
    window_.release(window_.move_down());
    take(2);
  }

  // The outputs past the last case are zeros.
  template <int kSums>
  __device__ __forceinline__ void add_to_sums(const float (&outputs)[kSums]) {
    float2 own[2] = {};
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      own[i / 2 % 2].x += outputs[i];
      own[i / 2 % 2].y += outputs[i] * outputs[i];
    }
    for (int i = 0; i < 2; ++i) sums_[i] = {sums_[i].x + own[i].x, sums_[i].y + own[i].y};
  }

  template <int kCases>
  __device__ __forceinline__ void store(const Maxima& maxima, int first_case, int y, int x) const {
    if (lane_index() == 0) ptx::wait_until_stores_have_read();
    __syncwarp();
    for_each_pack<kCases>([&](int pack) {
      Texel best = only_cases<kCases>(maxima.of[pack].best());
      for (Pair& pair : best.word) pair ^= signs_[pack / 2];
      ptx::store_matrices(results_ + matrix_row_of(pack), best);
    });
    ptx::fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0 && rows_.has(0)) {
      const auto [strip, in_strip] = pass_.strip_rows.divide(y);
      int column = first_case;
      const CUtensorMap& map = pass_.pooled_maps.map_of(column);
      ptx::store_box(map, results_, column, rows_.first, x, in_strip, strip);
      ptx::commit_stores();
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (pass_.argmax == nullptr || !rows_.has(i)) continue;
      const PlaceBytes first = only_cases<kCases>(maxima.of[2 * i].places()), second = maxima.of[2 * i + 1].places();
      const int row = (rows_.channel(i) * pass_.pooled.y + y) * pass_.pooled.x + x;
      store_aligned(pass_.argmax + row * pass_.argmax_stride + first_case + lane_index() % 4 * kTexelBytes,
                    Texel{{first.word[0], first.word[1], second.word[0], second.word[1]}});
    }
  }

  const Forward& pass_;
  Window window_;
  ThreadRows rows_;
  Turns turns_;
  int warp_;
  SharedAddress bands_, results_;
  Pair signs_[2];
  Filters filters_;
  float2 sums_[2] = {};
};

__global__ void __launch_bounds__(kThreads, 1) stem_fprop_kernel(const __grid_constant__ Forward pass) {
  const SharedSpace space;
  const Ring ring(space.barriers, kStages);
  if (warp_index() == 0) ring.init_barriers(1, kMultiplyingWarps);
  zero_bands(space.boxes, kColumns * kColumnBytes);
  share_out([&] { load(pass.sweep, space.boxes, ring); }, [&](int warp) { Pooler(pass, space, ring, warp).run(); });
}

}  // namespace
}  // namespace cudaconv::sm90::sweep

namespace cudaconv::sm90 {

void stem_fprop(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* scales,
                const StemResults& results) {
  using namespace sweep;
  const ImageShape strip = shape.strips.strip_of(shape.pool.output());
  const Forward pass{.sweep = {shape, x, results.tails, kWarpgroups, false},
                     .pooled_maps = {results.pooled,
                                     shape.pool.output(),
                                     {kLineLength, kRowsPerWarp},
                                     shape.strips,
                                     results.tails != nullptr},
                     .weights = Ref<BFloat16>(weights),
                     .scales = scales != nullptr ? scales->data<float>() : nullptr,
                     .sums = {results.sums, x.cols()},
                     .argmax = results.argmax != nullptr ? results.argmax->data<std::uint8_t>() : nullptr,
                     .argmax_stride = Stem::argmax_cols(x.cols()),
                     .pooled = shape.pool.outputs,
                     .strip_rows = Divisor(strip.height),
                     .tail_packs = shape.strips.tail() / kLanes<BFloat16>};
  start(context, stem_fprop_kernel, pass.sweep.blocks(kBoxBytes), pass);
}

}  // namespace cudaconv::sm90
