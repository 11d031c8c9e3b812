// Both gradients of a depthwise convolution, from one read of dy and x. A thread owns pixels of the input. It keeps, in
// its registers, the rows of x that the current row of dy touches, their gradients so far, and its own sums of the
// weights' gradient. Those are added up by the warp, and then as banks. With kSums it also keeps those rows as they
// were before their norm, and leaves that norm's backward sums.
#include "cudaconv/gpu/banks.h"
#include "cudaconv/sm80/depthwise.cuh"

namespace cudaconv::sm80 {
namespace {

struct Grad {
  DepthwisePlan plan;
  int channels, cases;
  Extent padding;
  Planes x, dy, dx;  // x and dx have their shape even without data
  Planes mask;
  NormalisingRef before;
  Ref<BFloat16> weights;
  bool accumulates;
  Banks dw;
  Ref<float> sums;
};

template <int kCases, int kCount, class With>
__device__ __forceinline__ void combine(const Columns<kCases, kCount>& others, int row, unsigned wanted,
                                        Vector<kCases> (&results)[kCount], const With& with) {
  Vector<kCases> loaded[kCount];
  others.load(row, wanted, loaded);
#pragma unroll
  for (int i = 0; i < kCount * kCases / 2; ++i) {
    Pair& pair = results[i % kCount].word[i / kCount];
    pair = with(pair, loaded[i % kCount].word[i / kCount]);
  }
}

// Takes a row of gradients back through the neuron. Where a column is not wanted, x is zeros.
template <int kCases, int kCount>
__device__ __forceinline__ void add_norm_sums(const NormalisingRef& norm, const NormalisingRef::Channel& channel,
                                              const Vector<kCases> (&x)[kCount], unsigned wanted,
                                              Vector<kCases> (&grads)[kCount], float2& sums) {
  Vector<kCases> inputs[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) inputs[i] = narrow(channel.normalised(widen<BFloat16>(x[i])));
  norm.pull_back(inputs, grads);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto terms = widen<BFloat16>(grads[i]), values = widen<BFloat16>(x[i]);
#pragma unroll
    for (int lane = 0; lane < kCases && (wanted >> i & 1) != 0; ++lane) {
      sums.x += terms[lane];
      sums.y += terms[lane] * (values[lane] - channel.mean);
    }
  }
}

template <int kSide, int kStride, int kPhase, int kCases, int kColumns, bool kTextures, bool kSums>
__global__ void __launch_bounds__(kDepthwiseThreads) depthwise_grad_kernel(const Grad job) {
  // The columns of dy, counted from the one whose window starts at or before the tile.
  constexpr int kFirstReached = -((kSide - 1 - kPhase) / kStride);
  constexpr int kReach = (kPhase + kColumns - 1) / kStride - kFirstReached + 1;
  // With few products, a branch round them would cost more than it saves.
  constexpr bool kSkips = kSide > 3;
  using Values = Pack<BFloat16, kCases>;
  const DepthwiseThread<kCases> own(job.plan, job.cases);
  await_earlier_kernels();
  if (own.channel >= job.channels) return;
  const int top = job.plan.first.y + own.segment * job.plan.segment_rows;  // in the padded input
  const int first_y = max(top - job.padding.y, 0);
  const int end_y = min(top + job.plan.segment_rows - job.padding.y, job.x.height);
  const int padded_left = job.plan.first.x + own.tile * kColumns;
  const int left = padded_left - job.padding.x;
  const bool wants_dx = kSums || job.dx.data != nullptr, wants_dw = kSums || job.x.data != nullptr;
  const bool is_ragged = job.cases % kCases != 0;
  const Columns<kCases, kColumns, kTextures> x(job.x, own, left);
  const Columns<kCases, kColumns> dx(job.dx, own, left);
  const Columns<kCases, kReach, kTextures> dy(job.dy, own, (padded_left - kPhase) / kStride + kFirstReached);

  // Step i reads row i of dy and the last rows of x under it, and completes the first.
  const auto row_of = [&](int step, int down) { return step * kStride + down - job.padding.y; };
  const auto is_own = [&](int row) { return row >= first_y && row < end_y; };
  const int end_step = (end_y - 1 + job.padding.y) / kStride + 1;
  Vector<kCases> dy_ahead[kReach], x_ahead[kStride * kColumns];
  const auto fetch = [&](int step) {
    dy.load(step, dy.inside(step < end_step && job.dy.has_row(step)), dy_ahead);
#pragma unroll
    for (int r = 0; r < kStride; ++r) {
      const int row = row_of(step, kSide - kStride + r);
      x.load(row, x.inside(wants_dw && is_own(row)), x_ahead + r * kColumns);
    }
  };
  int step = top / kStride - (kSide - 1) / kStride;
  fetch(step);

  float weights[kSide][kSide], dw[kSide][kSide] = {};
#pragma unroll
  for (int tap = 0; tap < kSide * kSide; ++tap)
    weights[tap / kSide][tap % kSide] = wants_dx ? job.weights.get(tap, own.channel) : 0;
  const bool normalises = kSums || job.before;
  const auto channel = normalises ? job.before.channel(own.channel) : NormalisingRef::Channel{};
  Values window[kSide][kColumns] = {}, open[kSide][kColumns] = {};
  Vector<kCases> raw[kSide][kColumns] = {};
  float2 sums{};

#pragma unroll 1
  for (; step < end_step; ++step) {
    Vector<kCases> stored[kReach], rows[kStride * kColumns];
#pragma unroll
    for (int i = 0; i < kReach; ++i) stored[i] = dy_ahead[i];
#pragma unroll
    for (int i = 0; i < kStride * kColumns; ++i) rows[i] = x_ahead[i];
    fetch(step + 1);
#pragma unroll
    for (int i = 0; kSums && i < kStride * kColumns; ++i)
      raw[kSide - kStride + i / kColumns][i % kColumns] = own.without_padding(rows[i]);
    if (normalises) {
      job.before.apply(channel, rows);
#pragma unroll
      for (int r = 0; r < kStride; ++r)
        x.zero_outside(x.inside(is_own(row_of(step, kSide - kStride + r))), rows + r * kColumns);
    }
    if (is_ragged) {
      for (Vector<kCases>& each : stored) each = own.without_padding(each);
      for (Vector<kCases>& each : rows) each = own.without_padding(each);
    }
    Values grads[kReach];
#pragma unroll
    for (int i = 0; i < kReach; ++i) grads[i] = widen<BFloat16>(stored[i]);
#pragma unroll
    for (int i = 0; i < kStride * kColumns; ++i)
      window[kSide - kStride + i / kColumns][i % kColumns] = widen<BFloat16>(rows[i]);
    const auto for_each_product = [&](const auto& visit) {
#pragma unroll
      for (int k = 0; k < kSide * kColumns * kReach; ++k) {
        const int i = k / (kSide * kColumns), t = k / kSide % kColumns, down = k % kSide;
        const int across = kPhase + t - (kFirstReached + i) * kStride;
        if (across < 0 || across >= kSide) continue;
#pragma unroll
        for (int lane = 0; lane < kCases; ++lane) visit(down, across, t, lane, grads[i][lane]);
      }
    };
    if (!kSkips || (wants_dx && job.dy.has_row(step)))
      for_each_product([&](int down, int across, int t, int lane, float grad) {
        open[down][t][lane] += weights[down][across] * grad;
      });
    if (!kSkips || (wants_dw && job.dy.has_row(step)))
      for_each_product(
          [&](int down, int across, int t, int lane, float grad) { dw[down][across] += window[down][t][lane] * grad; });
#pragma unroll
    for (int r = 0; r < kStride; ++r) {
      const int row = row_of(step, r);
      const unsigned wanted = dx.inside(wants_dx && is_own(row));
      Vector<kCases> results[kColumns];
#pragma unroll
      for (int t = 0; t < kColumns; ++t) results[t] = narrow(open[r][t]);
      if constexpr (kSums) add_norm_sums<kCases>(job.before, channel, raw[r], wanted, results, sums);
      if (!kSums && job.accumulates)
        combine(dx, row, wanted, results, [](Pair own, Pair old) { return add_pairs(own, old); });
      if (!kSums && job.mask.data != nullptr)
        combine(Columns<kCases, kColumns>(job.mask, own, left), row, wanted, results,
                [](Pair own, Pair mask) { return own & greater_mask(mask, 0); });
      dx.store(row, wanted, results);
    }
#pragma unroll
    for (int i = 0; i < kSide * kColumns; ++i) {
      const int down = i / kColumns, t = i % kColumns;
      open[down][t] = down + kStride < kSide ? open[down + kStride][t] : Values{};
      if (down + kStride < kSide) window[down][t] = window[down + kStride][t];
      if (down + kStride < kSide) raw[down][t] = raw[down + kStride][t];
    }
  }

  if constexpr (kSums) {
    sums = {sum_over_warp(sums.x), sum_over_warp(sums.y)};
    if (threadIdx.x % kWarpSize < 2)
      job.sums.set(own.channel, 2 * own.warp + threadIdx.x % 2, threadIdx.x % 2 == 0 ? sums.x : sums.y);
  }
  if (!wants_dw) return;
#pragma unroll
  for (int first = 0; first < kSide * kSide; first += kWarpSize) {
    float mine = 0;
#pragma unroll
    for (int tap = first; tap < min(first + kWarpSize, kSide * kSide); ++tap) {
      const float total = sum_over_warp(dw[tap / kSide][tap % kSide]);
      mine = threadIdx.x % kWarpSize == tap - first ? total : mine;
    }
    const int tap = first + threadIdx.x % kWarpSize;
    if (tap < kSide * kSide) job.dw.put(own.warp, tap, own.channel, mine);
  }
}

template <int kRow, bool kTextures, bool kSums>
constexpr auto kKernelOf =
    depthwise_grad_kernel<kDepthwiseKernels[kRow].side, kDepthwiseKernels[kRow].stride, kDepthwiseKernels[kRow].phase(),
                          kDepthwiseKernels[kRow].backward.cases, kDepthwiseKernels[kRow].backward.columns, kTextures,
                          kSums>;

template <int kRow>
void run(Context& context, const ConvShape& shape, const NVMatrix& dy, const DepthwiseGrads& grads) {
  constexpr DepthwiseTile kTile = kDepthwiseKernels[kRow].backward;
  const DepthwisePlan plan = DepthwisePlan::backward(shape, dy.cols());
  const Epilogue epilogue = grads.dx != nullptr ? grads.dx->epilogue : Epilogue{};
  const NVMatrix* x = grads.dw != nullptr ? grads.x : nullptr;
  const auto launch = [&](const Banks& banks) {
    with_vector_readers(
        context, kTile.cases / 2, x, &dy,
        [&]<bool kTextures>(nvmatrix::TextureHandle of_x, nvmatrix::TextureHandle of_dy) {
          start(context, grads.sums != nullptr ? kKernelOf<kRow, kTextures, true> : kKernelOf<kRow, kTextures, false>,
                depthwise_blocks(plan, shape.input.channels),
                Grad{plan,
                     shape.input.channels,
                     static_cast<int>(dy.cols()),
                     shape.padding,
                     {x, shape.input, of_x},
                     {&dy, shape.output, of_dy},
                     {grads.dx != nullptr ? &grads.dx->matrix : nullptr, shape.input},
                     {epilogue.mask(), shape.input},
                     NormalisingRef(grads.before),
                     optional_ref<BFloat16>(grads.weights),
                     epilogue.accumulate,
                     banks,
                     optional_ref<float>(grads.sums)});
        });
  };
  if (grads.dw == nullptr) return launch({});
  with_banks({context, shape, std::nullopt}, plan.warps.value(), {*grads.dw, nullptr, grads.accumulate_dw}, launch);
}

}  // namespace

void depthwise_grads(Context& context, const ConvShape& shape, const NVMatrix& dy, const DepthwiseGrads& grads) {
  with_depthwise_kernel(shape, dy.cols(), [&]<int kRow>() { run<kRow>(context, shape, dy, grads); });
}

}  // namespace cudaconv::sm80
