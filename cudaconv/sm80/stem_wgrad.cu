// A stem's weight gradient; see stem.cuh. A block takes the two columns of the convolution's output that only its
// pooled column starts over. It makes each output again, works out its gradient in registers, and multiplies that by
// the same window, now along its cases.
#include "cudaconv/kernel/pack_masks.h"
#include "cudaconv/sm80/kernels.h"
#include "cudaconv/sm80/stem.cuh"

namespace cudaconv::sm80::stem {
namespace {

constexpr int kBlocks = 2;  // on each multiprocessor
constexpr int kColumns = 2;

struct Backward {
  Sweep sweep;
  Rows dy;
  const std::uint8_t* argmax;
  Index argmax_stride;
  NormalisingRef norm;
  Ref<float> corrections;
  Banks banks;
};

// A thread's share of the two pooled pixels whose windows lie over the block's columns. What does not exist is zero.
class PooledRow {
 public:
  __device__ __forceinline__ PooledRow(const Backward& pass, const Piece& piece, int y) {
    const Sweep& sweep = pass.sweep;
    const int word = threadIdx.x % 4;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int i = k / 2, pixel = k % 2;
      if (!sweep.has_filter(i) || !sweep.pooled.contains(y, piece.column + pixel)) continue;
      const int row = sweep.pooled.row(Sweep::filter(i), y, piece.column + pixel);
      const Texel* const packs = pass.dy.at(row, piece.first_pack);
      grads_[i][pixel][0] = packs[0].word[word];
      if ((piece.first_pack + 1) * kPackLanes < sweep.cases) grads_[i][pixel][1] = packs[1].word[word];
      argmax_[i][pixel] =
          load_aligned<Words<1>>(pass.argmax + row * pass.argmax_stride + piece.first_pack * kPackLanes + 4 * word)
              .word[0];
    }
  }

  /// Adds to the gradients of the outputs that are in row `down` of these windows: [filter].word[2 * column + pack].
  __device__ __forceinline__ void unpool(int down, Texel (&sums)[2]) const {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int i = k / 2, pack = k % 2;
      const auto add = [&](int column, int pixel, int across) {
        Pair& sum = sums[i].word[2 * column + pack];
        sum = add_if_won(sum, grads_[i][pixel][pack], argmax_[i][pixel], pack, down * kPoolSide + across);
      };
      add(0, 0, 1);
      add(1, 0, 2);
      add(1, 1, 0);
    }
  }

 private:
  Pair grads_[2][2][2] = {};
  std::uint32_t argmax_[2][2] = {};
};

template <int kSlices>
class Multiplier {
 public:
  __device__ __forceinline__ explicit Multiplier(const Backward& pass)
      : pass_(pass),
        windows_(pass.sweep),
        of_filter_{gradient_of(0), gradient_of(1)},
        filters_(pass.sweep, {of_filter_[0].sign, of_filter_[1].sign}) {}

  __device__ __forceinline__ void run() {
    const Sweep& sweep = pass_.sweep;
    sweep.for_each_piece([&](const Piece& piece) { multiply(piece); });
#pragma unroll
    for (int k = 0; k < 8 * kSlices; ++k) {
      const int depth = k / 4 * 8 + threadIdx.x % 4 * 2 + k / 2 % 2, i = k % 2;
      if (depth >= sweep.g.bank_rows || !sweep.has_filter(i)) continue;
      pass_.banks.put(blockIdx.x, sweep.weight_row(depth), Sweep::filter(i),
                      sums_[k / 4][2 * i + k / 2 % 2] * of_filter_[i].gain);
    }
  }

 private:
  __device__ FilterGradient gradient_of(int i) const {
    return {pass_.norm, pass_.corrections, min(Sweep::filter(i), pass_.sweep.g.group_filters - 1)};
  }

  __device__ __forceinline__ void multiply(const Piece& piece) {
    const Sweep& sweep = pass_.sweep;
    Texel exists;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int own_case = (piece.first_pack + k % 2) * kPackLanes + threadIdx.x % 4 * 2;
      const bool has_column = kColumns * piece.column + k / 2 < sweep.width;
      exists.word[k] = mask_of(has_column && own_case < sweep.cases, has_column && own_case + 1 < sweep.cases);
    }
    PooledRow pooled(pass_, piece, piece.first_row), below(pass_, piece, piece.first_row + 1);
    windows_.open(piece.first_pack, 2 * piece.first_row, kColumns * piece.column);
#pragma unroll 1
    for (int y = 2 * piece.first_row; y < min(2 * piece.end_row, sweep.height); ++y) {
      Outputs outputs[kColumns] = {};
      windows_.wait_for_row();
      filters_.convolve(windows_, outputs);
      Texel grads[2] = {};
      pooled.unpool(1 + y % 2, grads);
      if (y % 2 == 1) {
        pooled = below;
        below = PooledRow(pass_, piece, y / 2 + 2);
        pooled.unpool(0, grads);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) grads[i] = masked(through_norm(i, outputs, grads[i]), exists);
      add_products(grads);
      windows_.move_down();
    }
  }

  __device__ __forceinline__ Texel through_norm(int i, const Outputs (&outputs)[kColumns], const Texel& pooled) const {
    const FilterGradient& filter = of_filter_[i];
    Texel values, shared;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const float* const pair = &outputs[k / 2][k % 2][2 * i];
      values.word[k] = to_bfloat16_pair(pair[0], pair[1]);
      shared.word[k] =
          to_bfloat16_pair(fmaf(pair[0], filter.slope, filter.offset), fmaf(pair[1], filter.slope, filter.offset));
    }
    Texel grads = filter.clamp.pull_back(values, pooled);
#pragma unroll
    for (int k = 0; k < 4; ++k) grads.word[k] = add_pairs(grads.word[k], shared.word[k]);
    return grads;
  }

  __device__ __forceinline__ void add_products(const Texel (&grads)[2]) {
#pragma unroll
    for (int k = 0; k < kColumns * kSlices; ++k) {
      const int x = k / kSlices, slice = k % kSlices;
      const std::uint32_t own[4] = {grads[0].word[2 * x], grads[1].word[2 * x], grads[0].word[2 * x + 1],
                                    grads[1].word[2 * x + 1]};
      std::uint32_t lines[4];
      windows_.template load<false>(x, slice, lines);
      ptx::mma(sums_[2 * slice], own, lines[0], lines[2]);
      ptx::mma(sums_[2 * slice + 1], own, lines[1], lines[3]);
    }
  }

  const Backward& pass_;
  Windows<kSlices> windows_;
  FilterGradient of_filter_[2];
  Filters<kSlices> filters_;
  float sums_[2 * kSlices][4] = {};
};

template <int kSlices>
__global__ void __launch_bounds__(kThreads, kBlocks) stem_wgrad_kernel(const __grid_constant__ Backward pass) {
  await_earlier_kernels();
  Multiplier<kSlices>(pass).run();
}

}  // namespace
}  // namespace cudaconv::sm80::stem

namespace cudaconv::sm80 {

void stem_wgrad(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights,
                const StemGradient& gradient, const ParameterGrads& grads) {
  using namespace stem;
  const Sweep sweep(shape, x, weights, kColumns, kBlocks);
  with_banks({context, shape.conv, {}}, sweep.blocks, grads, [&](const Banks& banks) {
    start(context, sweep.has_few_slices() ? stem_wgrad_kernel<kFewSlices> : stem_wgrad_kernel<kMostSlices>,
          sweep.grid(),
          Backward{sweep, Rows(&gradient.dy), gradient.argmax.data<std::uint8_t>(), gradient.argmax.stride(),
                   NormalisingRef(&gradient.norm), Ref<float>(gradient.corrections), banks});
  });
}

}  // namespace cudaconv::sm80
