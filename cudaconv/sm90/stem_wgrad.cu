// A stem's weight gradient; see column_sweep.cuh. A warpgroup takes one column of the convolution's output. It makes
// each output again, works out its gradient in registers, and multiplies that by the same bands, now along their cases.
#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/stem.cuh"

namespace cudaconv::sm90::sweep {
namespace {

// A product takes two bands at once, so the ring's first is repeated after its last.
constexpr int kStages = 8;
constexpr Rings rings() { return {Stem::kBands, kStages, 1}; }
constexpr int kColumnBytes = rings().column_bytes();
constexpr int kUpperDepth = 2 * Stem::kBands.depth;

// A second ring has the pooled rows: the two pixels whose windows lie over the block's columns.
constexpr int kPooledStages = 4;
constexpr int kBoxBytes = kWarpgroups * kColumnBytes + kPooledStages * 2 * kPooledPixelBytes;
static_assert(kBoxBytes <= kBoxSpace);

struct Backward {
  Sweep sweep;
  PooledMaps pooled;
  Ref<BFloat16> weights;
  NormalisingRef norm;
  Ref<float> corrections;
  Banks banks;
};

struct Space : SharedSpace {
  __device__ Ring bands() const { return {barriers, kStages}; }
  __device__ Ring pooled_rows() const { return {barriers + kStages * Ring::kBytesPerStage, kPooledStages}; }
  __device__ SharedAddress column(int i) const { return boxes + i * kColumnBytes; }
  __device__ SharedAddress pooled_pixel(int stage, int i) const {
    return column(kWarpgroups) + (2 * stage + i) * kPooledPixelBytes;
  }
};

// In the order in which they are wanted.
__device__ __forceinline__ void load(const Backward& pass, const Space& space) {
  constexpr int kLead = Stem::kBands.count - 1;
  Ring bands = space.bands(), pooled = space.pooled_rows();
  pass.sweep.for_each_piece([&](const Piece& piece) {
    const int first = 2 * piece.first_row, end = min(2 * piece.end_row, pass.sweep.height());
#pragma unroll 1
    for (int y = first - kLead; y < end; ++y) {
      pass.sweep.load_bands<kWarpgroups>(bands, rings(), space.boxes, piece, y + kLead, 2 * piece.first_column);
      if (y == first || (y > first && y % 2 == 1))
        pass.pooled.load<2>(pooled, space.pooled_pixel(0, 0), piece, (y + 1) / 2);
    }
  });
}

class Multiplier {
 public:
  __device__ __forceinline__ Multiplier(const Backward& pass, const Space& space, int warp)
      : pass_(pass),
        space_(space),
        window_(space.bands(), rings()),
        pooled_(space.pooled_rows()),
        rows_(pass.sweep.rows_of(warp)),
        turns_(warp / kGroupWarps),
        warpgroup_(warp / kGroupWarps),
        first_line_(warp % kGroupWarps * kRowsPerWarp),
        of_row_{gradient_of(0), gradient_of(1)},
        filters_(pass.sweep, pass.weights, rows_, {of_row_[0].sign, of_row_[1].sign}) {}

  __device__ __forceinline__ void run(int warp) {
    pass_.sweep.for_each_piece(
        [&](const Piece& piece) { with_cases(piece, [&]<int kCases>() { multiply<kCases>(piece); }); });
    store(warp, upper_, 0);
    store(warp, lower_, kUpperDepth);
  }

 private:
  __device__ FilterGradient gradient_of(int i) const {
    return {pass_.norm, pass_.corrections, min(rows_.channel(i), rows_.end - 1)};
  }

  // A turn is one output's products with its gradient, and then the next output's convolution.
  template <int kCases>
  __device__ __forceinline__ void multiply(const Piece& piece) {
    // An output between two strips has a gradient from each. The upper one adds what the statistics give it.
    const bool is_own =
        2 * piece.first_column + warpgroup_ < pass_.sweep.width() && !(piece.in_strips && piece.first_row == 0);
    float2 lines[2];
    for (int i = 0; i < 2; ++i) lines[i] = is_own ? float2{of_row_[i].slope, of_row_[i].offset} : float2{};
    const SharedAddress column = space_.column(warpgroup_);
    const int end = min(2 * piece.end_row, pass_.sweep.height());
    window_.open();
    int pooled_stage = pooled_.wait_until_full();
    int previous = -1;
    ptx::pin(upper_);
    ptx::pin(lower_);
    turns_.take();
#pragma unroll 1
    for (int y = 2 * piece.first_row; y < end; ++y) {
      Outputs<kCases> outputs;
      window_.wait_for_last_band();
      filters_.convolve(window_, column, outputs);
      turns_.pass();
      ptx::wgmma_wait<1>();
      if (previous >= 0) window_.release(previous);
      Packs grads = {};
      unpool<kCases>(pooled_stage, 1 + y % 2, grads);
      if (y % 2 == 1) {
        pooled_.release(pooled_stage);
        pooled_stage = pooled_.wait_until_full();
        unpool<kCases>(pooled_stage, 0, grads);
      }
      ptx::wgmma_wait<0>();
      ptx::pin(outputs);
      for_each_pack<kCases>([&](int pack) {
        const auto [slope, offset] = lines[pack / 2];
        const Texel own = of_row_[pack / 2].clamp.pull_back(rounded_pack(outputs, pack), grads[pack]);
        const Texel shared = rounded_pack(outputs, pack, [=](float output) { return fmaf(output, slope, offset); });
        for (int i = 0; i < 4; ++i) grads[pack].word[i] = add_pairs(own.word[i], shared.word[i]);
        grads[pack] = only_cases<kCases>(grads[pack]);
      });
      ptx::pin(grads);
      turns_.take();
      add_products<kCases>(grads, column);
      previous = window_.move_down();
    }
    turns_.pass();
    ptx::wgmma_wait<0>();
    ptx::pin(upper_);
    ptx::pin(lower_);
    window_.release(previous);
    window_.close();
    pooled_.release(pooled_stage);
  }

  // Adds the gradients of one pooled row, in whose windows the output is in row `down`.
  template <int kCases>
  __device__ __forceinline__ void unpool(int stage, int down, Packs& grads) const {
    const auto add_pixel = [&](int i, int across) {
      const SharedAddress pixel = space_.pooled_pixel(stage, i);
      const SharedAddress argmax = pixel + kGradientBytes + first_line_ * kLineLength + lane_index() * kTexelBytes;
      const Texel places[2] = {ptx::load_shared(argmax), ptx::load_shared(argmax + 8 * kLineLength)};
      Packs pooled;
      for_each_pack<kCases>(
          [&](int pack) { pooled[pack] = ptx::load_matrices(pixel + first_line_ * kLineBytes + matrix_row_of(pack)); });
      for_each_pack<kCases>([&](int pack) {
#pragma unroll
        for (int pair = 4 * pack; pair < 4 * pack + 4; ++pair) {
          const std::uint32_t bytes = places[pair / 8].word[pair / 2 % 4];
          Pair& sum = grads[pair / 4].word[pair % 4];
          sum = add_if_won(sum, pooled[pair / 4].word[pair % 4], bytes, pair % 2, down * kPoolSide + across);
        }
      });
    };
    add_pixel(0, 1 + warpgroup_);
    if (warpgroup_ == 1) add_pixel(1, 0);
  }

  template <int kSums>
  __device__ __forceinline__ void store(int warp, float (&sums)[kSums], int first_line) const {
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums[i] *= of_row_[i / 2 % 2].gain;
    pass_.sweep.store(pass_.banks, warp, sums, first_line);
  }

  // The images' cases past the last are zeros.
  template <int kCases>
  __device__ __forceinline__ void add_products(const Packs& grads, SharedAddress column) {
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kCases / kSliceDepth; ++i) {
      ptx::wgmma_from_registers<false>(upper_, slice_of(grads, i), slice_of(column + window_.offset(0), i));
      ptx::wgmma_from_registers<false>(lower_, slice_of(grads, i), slice_of(column + window_.offset(2), i));
    }
    ptx::wgmma_commit();
  }

  const Backward& pass_;
  const Space& space_;
  Window window_;
  Ring pooled_;
  ThreadRows rows_;
  Turns turns_;
  int warpgroup_, first_line_;
  FilterGradient of_row_[2];
  Filters filters_;
  float upper_[kUpperDepth / 2] = {}, lower_[(kWindowDepth - kUpperDepth) / 2] = {};
};

__global__ void __launch_bounds__(kThreads, 1) stem_wgrad_kernel(const __grid_constant__ Backward pass) {
  const Space space;
  if (warp_index() == 0) space.bands().init_barriers(1, kMultiplyingWarps);
  if (warp_index() == 1) space.pooled_rows().init_barriers(1, kMultiplyingWarps);
  zero_bands(space.boxes, kWarpgroups * kColumnBytes);
  share_out([&] { load(pass, space); }, [&](int warp) { Multiplier(pass, space, warp).run(warp); });
}

}  // namespace
}  // namespace cudaconv::sm90::sweep

namespace cudaconv::sm90 {

void stem_wgrad(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights,
                const StemGradient& gradient, const ParameterGrads& grads) {
  using namespace sweep;
  const Sweep path(shape, x, gradient.tails, 1, true);
  with_banks({context, shape.conv, {}}, path.banks(), grads, [&](const Banks& banks) {
    start(context, stem_wgrad_kernel, path.blocks(kBoxBytes),
          Backward{path,
                   {shape.pool.output(), gradient.dy, gradient.argmax, shape.strips, gradient.tails != nullptr},
                   Ref<BFloat16>(weights),
                   NormalisingRef(&gradient.norm),
                   Ref<float>(gradient.corrections),
                   banks});
  });
}

}  // namespace cudaconv::sm90
