// The update of a fully connected layer, with its gradient made on the way. It is bound by the 18 bytes that it moves
// for each weight, where a stored gradient would make that 26, so the product can be simple: a warp takes 32 by 32
// weights, and loads its fragments for mma.sync straight from the cache.
//
// The order of a sum's terms is free, so a lane takes eight neighbouring cases of both factors. So is the order of the
// columns, which gives each lane whole packs. These go through shared memory, so that a warp updates runs of 512 bytes.
#include "convnet/kernels/sgd_rule.h"
#include "cudaconv/sm80/ptx.cuh"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/pairs.h"

namespace convnet {
namespace {

using nvmatrix::BFloat16;

constexpr int kWarpSide = 32;
constexpr int kWarps = 4;
[[maybe_unused]] constexpr int kLanesPerRow = 4;
[[maybe_unused]] constexpr int kBatch = 4;  // rows whose loads a thread has under way

struct Factor {
  explicit Factor(const NVMatrix& matrix)
      : data(matrix.data<BFloat16>()),
        stride(matrix.stride()),
        rows(matrix.rows()),
        cases(static_cast<int>(matrix.cols())) {}

#if __CUDA_ARCH__ >= 800
  /// Rows past the last give sums that are not used.
  __device__ const BFloat16* row(Index index) const { return data + smaller(index, rows - 1) * stride; }
#endif

  const BFloat16* data;
  Index stride, rows;
  int cases;
};

__global__ void __launch_bounds__(kWarps* kWarpSize, 5)
    update_by_product(const SgdRule<float> rule, const Factor x, const Factor dy, const Divisor blocks_across) {
#if __CUDA_ARCH__ >= 800
  constexpr int kRowPacks = kWarps * kWarpSide / kLanes<float>;
  constexpr int kRowsAtOnce = kWarps * kWarpSize / kRowPacks;
  __shared__ float4 gradient[kWarpSide][kRowPacks + kLanesPerRow];
  const auto [block_row, block_col] = blocks_across.divide(blockIdx.x);
  const Index first_row = Index{block_row} * kWarpSide;
  const Index pack = Index{block_col} * kRowPacks + threadIdx.x % kRowPacks;
  const auto row_in_block = [&](int i) { return i * kRowsAtOnce + static_cast<int>(threadIdx.x / kRowPacks); };
  const auto exists = [&](int i) { return first_row + row_in_block(i) < x.rows && pack * kLanes<float> < dy.rows; };
  await_earlier_kernels();
  const auto steps = rule.steps();
  const bool halted = rule.halted();

  const int warp = threadIdx.x / kWarpSize;
  const int line = threadIdx.x % kWarpSize / kLanesPerRow;
  const int quarter = threadIdx.x % kLanesPerRow;
  const Index first_col = (Index{block_col} * kWarps + warp) * kWarpSide;
  const BFloat16 *a_rows[4], *b_rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    a_rows[i] = x.row(first_row + line + 8 * i);
    b_rows[i] = dy.row(first_col + i / 2 * 16 + line / 2 * 4 + i % 2 * 2 + line % 2);
  }
  float sums[2][4][4] = {};
#pragma unroll 1
  for (int first_case = 0; first_case < x.cases; first_case += kLanesPerRow * kLanes<BFloat16>) {
    const int own_cases = first_case + quarter * kLanes<BFloat16>;
    Texel a[4] = {}, b[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (own_cases >= x.cases) break;
      a[i] = load_aligned<Texel>(a_rows[i] + own_cases);
      b[i] = load_aligned<Texel>(b_rows[i] + own_cases);
    }
    if (own_cases + kLanes<BFloat16> > x.cases) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const Pair real = mask_of(own_cases + i % 4 * 2 < x.cases, own_cases + i % 4 * 2 + 1 < x.cases);
        a[i / 4].word[i % 4] &= real;
        b[i / 4].word[i % 4] &= real;
      }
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
  for (int i = 0; i < 8; ++i) {
    const float* left = &sums[i / 4][i % 2 * 2][i / 2 % 2 * 2];
    const float* right = &sums[i / 4][i % 2 * 2 + 1][i / 2 % 2 * 2];
    gradient[line + i / 2 * 8][(2 * warp + i % 2) * kLanesPerRow + quarter] = {left[0], left[1], right[0], right[1]};
  }
  __syncthreads();
  if (halted) return;

#pragma unroll 1
  for (int first = 0; first < kWarpSide / kRowsAtOnce; first += kBatch) {
    SgdRule<float>::State states[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (exists(first + i)) states[i] = rule.load(first_row + row_in_block(first + i), pack);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!exists(first + i)) continue;
      const float4 grads = gradient[row_in_block(first + i)][threadIdx.x % kRowPacks];
      rule.apply(steps, first_row + row_in_block(first + i), pack, {{grads.x, grads.y, grads.z, grads.w}}, states[i]);
    }
  }
#else
  __trap();
#endif
}

}  // namespace

void sgd_update_by_product(Context& context, const UpdateStep& step, const NVMatrix& x, const NVMatrix& dy,
                           const UpdateState& state) {
  nvmatrix::require(context, x, state.values.rows(), x.cols(), DType::kBFloat16, "the update: x");
  nvmatrix::require(context, dy, state.values.cols(), x.cols(), DType::kBFloat16, "the update: dy");
  const Index across = nvmatrix::ceil_div(dy.rows(), kWarps * kWarpSide);
  const Index blocks = across * nvmatrix::ceil_div(x.rows(), kWarpSide);
  start(context, update_by_product, {static_cast<unsigned>(blocks), kWarps * kWarpSize}, SgdRule<float>(step, state),
        Factor(x), Factor(dy), Divisor(static_cast<int>(across)));
}

}  // namespace convnet
