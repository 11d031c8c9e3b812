// The update of a fully connected layer, with its gradient made on the way. It is bound by the 18 bytes that it moves
// for each weight, where a stored gradient would make that 26, so the product can be simple: a warp takes 32 by 32
// weights, and loads its fragments for mma.sync straight from the cache.
//
// The order of a sum's terms is free, so a lane takes eight neighbouring cases of both factors. So is the order of the
// columns, which gives each lane whole packs of weights.
#include "convnet/kernels/sgd_rule.h"
#include "cudaconv/sm80/ptx.cuh"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/pairs.h"

namespace convnet {
namespace {

using nvmatrix::BFloat16;

constexpr int kWarpSide = 32;
constexpr int kWarpsDown = 1;
constexpr int kWarpsAcross = 4;
constexpr int kThreads = kWarpsDown * kWarpsAcross * kWarpSize;
constexpr int kLanesPerRow = 4;

struct Factor {
  explicit Factor(const NVMatrix& matrix)
      : data(matrix.data<BFloat16>()), stride(matrix.stride()), rows(matrix.rows()), cases(static_cast<int>(matrix.cols())) {}

  /// Cases past the last are zero. Rows past the last give sums that are not used.
  __device__ Texel load(Index row, int first_case) const {
    if (first_case >= cases) return {};
    auto values = load_aligned<Texel>(data + smaller(row, rows - 1) * stride + first_case);
    if (first_case + kLanes<BFloat16> <= cases) return values;
    for (int i = 0; i < 4; ++i) values.word[i] &= mask_of(first_case + 2 * i < cases, first_case + 2 * i + 1 < cases);
    return values;
  }

  const BFloat16* data;
  Index stride, rows;
  int cases;
};

__global__ void __launch_bounds__(kThreads, 3)
    update_by_product(const SgdRule<float> rule, const Factor x, const Factor dy, const Divisor blocks_across) {
#if __CUDA_ARCH__ >= 800
  const auto [block_row, block_col] = blocks_across.divide(blockIdx.x);
  const int warp = threadIdx.x / kWarpSize;
  const int line = threadIdx.x % kWarpSize / kLanesPerRow;
  const int quarter = threadIdx.x % kLanesPerRow;
  const Index first_row = (Index{block_row} * kWarpsDown + warp / kWarpsAcross) * kWarpSide + line;
  const Index first_col = (Index{block_col} * kWarpsAcross + warp % kWarpsAcross) * kWarpSide;
  await_earlier_kernels();
  if (first_col >= dy.rows) return;

  // The lane has rows first_row + 8 * i, and in each half of the columns one pack.
  const auto pack = [&](int half) { return first_col / kLanes<float> + half * kLanesPerRow + quarter; };
  const auto exists = [&](int i, int half) { return first_row + 8 * i < x.rows && pack(half) * kLanes<float> < dy.rows; };
  SgdRule<float>::State states[4][2] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (exists(i / 2, i % 2)) states[i / 2][i % 2] = rule.load(first_row + 8 * (i / 2), pack(i % 2));
  }
  const auto steps = rule.steps();

  float sums[2][4][4] = {};
  for (int first_case = 0; first_case < x.cases; first_case += kLanesPerRow * kLanes<BFloat16>) {
    Texel a[4], b[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own_cases = first_case + quarter * kLanes<BFloat16>;
      a[i] = x.load(first_row + 8 * i, own_cases);
      b[i] = dy.load(first_col + i / 2 * 16 + line / 2 * 4 + i % 2 * 2 + line % 2, own_cases);
    }
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const Texel& upper = a[i / 4 * 2];
        const Texel& lower = a[i / 4 * 2 + 1];
        cudaconv::sm80::ptx::mma(sums[i / 4][i % 4],
                                 {upper.word[word], lower.word[word], upper.word[word + 1], lower.word[word + 1]},
                                 b[i % 4].word[word], b[i % 4].word[word + 1]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* left = &sums[i / 2][2 * half][i % 2 * 2];
      const float* right = &sums[i / 2][2 * half + 1][i % 2 * 2];
      if (!exists(i, half)) continue;
      rule.apply(steps, first_row + 8 * i, pack(half), {{left[0], left[1], right[0], right[1]}}, states[i][half]);
    }
  }
#else
  __trap();
#endif
}

}  // namespace

void sgd_update_by_product(Context& context, const SgdStep& step, const NVMatrix& x, const NVMatrix& dy,
                           const SgdState& state) {
  nvmatrix::require(context, x, state.values.rows(), x.cols(), DType::kBFloat16, "the update: x");
  nvmatrix::require(context, dy, state.values.cols(), x.cols(), DType::kBFloat16, "the update: dy");
  const Index across = nvmatrix::ceil_div(dy.rows(), kWarpsAcross * kWarpSide);
  const Index blocks = across * nvmatrix::ceil_div(x.rows(), kWarpsDown * kWarpSide);
  start(context, update_by_product, {static_cast<unsigned>(blocks), kThreads}, SgdRule<float>(step, state), Factor(x),
        Factor(dy), Divisor(static_cast<int>(across)));
}

}  // namespace convnet
