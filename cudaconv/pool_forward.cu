// One thread makes one pack of one row. The kernels are templates over the reader; the CPU runs them with the
// restrict one.
#include "cudaconv/cpu/max_pool_rows.h"
#include "cudaconv/kernel/packed_pool.h"
#include "cudaconv/kernel/strip_places.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

template <class T, class Reader>
struct SelectForward {
  PoolGeometry g;
  Reader x;
  Sink<T> y;
  ArgmaxRef<T> argmax;

  template <class Beats>
  NVMATRIX_HD void select(Index row, Index pack, Real<T> least, const Beats& beats) const {
    const ImageCoord out = g.output.place(row);
    const int first = g.place(g.down.pixels_of(out.y).begin, g.across.pixels_of(out.x).begin, out.y, out.x);
    Pack<T> best;
    typename ArgmaxRef<T>::Places places;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      best[i] = least;
      places.lane[i] = first;
    }
    g.for_each_pixel(out, [&](int pixel, int place) {
      const Pack<T> values = widen<T>(x(pixel, pack));
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        const bool wins = beats(values[i], best[i]) | is_nan(values[i]);
        best[i] = wins ? values[i] : best[i];
        places.lane[i] = wins ? place : places.lane[i];
      }
    });
    y.store(row, pack, best);
    argmax.store(row, pack, places);
  }

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    using R = Real<T>;
    if (g.kind == PoolKind::kMax) {
      select(row, pack, static_cast<R>(-HUGE_VAL), [](R value, R best) { return value > best; });
    } else {
      select(row, pack, 0, [](R value, R best) { return std::abs(value) >= std::abs(best); });
    }
  }
};

template <class T, class Reader>
struct SumForward {
  PoolGeometry g;
  Reader x;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord out = g.output.place(row);
    Pack<T> sum{};
    const auto add = [&](const Texel& texel) {
      const Pack<T> values = widen<T>(texel);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += values[i];
    };
    const Interval ys = g.down.pixels_of(out.y), xs = g.across.pixels_of(out.x);
    // Whole rows of the image are one run, of which several loads can be under way.
    constexpr int kAtOnce = 7;
    const bool is_run = xs.end - xs.begin == g.input.width();
    const int end = g.input.row(out.channel, ys.end, 0);
    for (int first = g.input.row(out.channel, ys.begin, 0); is_run && first < end; first += kAtOnce) {
      Texel texels[kAtOnce];
      NVMATRIX_UNROLL
      for (int i = 0; i < kAtOnce; ++i) texels[i] = x(smaller(first + i, end - 1), pack);
      NVMATRIX_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < end) add(texels[i]);
      }
    }
    if (!is_run) g.for_each_pixel(out, [&](int pixel, int /*place*/) { add(x(pixel, pack)); });
    const auto scale = g.sum_scale<Real<T>>(out.y, out.x);
    for (auto& value : sum.lane) value *= scale;
    y.store(row, pack, sum);
  }
};

#ifdef __CUDACC__
// For few outputs of large windows, as in a global average. A block takes kBlockPacks packs of one output, and its
// threads share out the window's pixels.
constexpr int kBlockPacks = 4;
constexpr int kSharers = kBlockThreads / kBlockPacks;

template <class T, class Reader>
__global__ void __launch_bounds__(kBlockThreads)
    sum_large_windows(const SumForward<T, Reader> job, Divisor pack_groups, int packs) {
  constexpr int kAtOnce = 4;
  __shared__ Pack<T> shares[kSharers][kBlockPacks];
  const auto [row, pack_group] = pack_groups.divide(blockIdx.x);
  const int own_pack = threadIdx.x % kBlockPacks, sharer = threadIdx.x / kBlockPacks;
  const int pack = pack_group * kBlockPacks + own_pack;
  const ImageCoord out = job.g.output.place(row);
  const Interval ys = job.g.down.pixels_of(out.y), xs = job.g.across.pixels_of(out.x);
  const int width = xs.end - xs.begin, pixels = pack < packs ? (ys.end - ys.begin) * width : 0;
  await_earlier_kernels();
  Pack<T> sum{};
  const auto add = [&](const Pack<T>& values) {
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) sum[i] += values[i];
  };
  for (int first = sharer; first < pixels; first += kAtOnce * kSharers) {
    Texel texels[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int pixel = first + i * kSharers;
      if (pixel < pixels)
        texels[i] = job.x(job.g.input.row(out.channel, ys.begin + pixel / width, xs.begin + pixel % width), pack);
    }
    for (const Texel& texel : texels) add(widen<T>(texel));
  }
  for (int half = kSharers / 2; half > 0; half /= 2) {
    if (sharer >= half && sharer < 2 * half) shares[sharer][own_pack] = sum;
    __syncthreads();
    if (sharer < half) add(shares[sharer + half][own_pack]);
  }
  const auto scale = job.g.template sum_scale<Real<T>>(out.y, out.x);
  for (auto& value : sum.lane) value *= scale;
  if (sharer == 0 && pack < packs) job.y.store(row, pack, sum);
}
#endif

template <class T, class Reader>
void launch_sums(Context& context, [[maybe_unused]] const PoolShape& shape, Index rows, Index packs,
                 const SumForward<T, Reader>& job) {
#ifdef __CUDACC__
  constexpr Index kThreadsThatFillAGpu = Index{1} << 17;
  if (context.on_gpu() && shape.window.area() >= 2 * kSharers && rows * packs < kThreadsThatFillAGpu) {
    const auto groups = static_cast<int>(ceil_div(packs, kBlockPacks));
    return start(context, sum_large_windows<T, Reader>, {static_cast<unsigned>(rows * groups), kBlockThreads}, job,
                 Divisor(groups), static_cast<int>(packs));
  }
#endif
  launch(context, rows, packs, job);
}

}  // namespace

void pool_forward(Context& context, const PoolShape& shape, const NVMatrix& x, const Output& y,
                  const NVMatrix* argmax) {
  shape.validate();
  require_images(context, x, shape.input, x, "pool_forward: x");
  require_output(context, y, shape.output(), x, "pool_forward: y");
  if (argmax != nullptr) require_argmax(context, shape, *argmax, x.cols());
  if (has_max_pool_rows(shape, x)) return max_pool_rows_forward(shape, x, y, argmax);
  const PoolGeometry g(shape);
  const auto run = [&](const auto& body) { launch(context, y.matrix.rows(), pack_count(x), body); };
  const int packed = shape.kind == PoolKind::kMax ? packed_window(shape, x, argmax) : 0;
  with_readers<nvmatrix::ReadPath::kRestrict>(
      context,
      [&]<class Reader>(Reader reader) {
        if (packed == 2)
          return run(PackedMaxForward<2, Reader>{g, reader, Sink<BFloat16>(y), ArgmaxRef<BFloat16>(argmax)});
        if (packed == 3)
          return run(PackedMaxForward<3, Reader>{g, reader, Sink<BFloat16>(y), ArgmaxRef<BFloat16>(argmax)});
        with_float_type(x.dtype(), [&]<class T>() {
          if (shape.selects()) return run(SelectForward<T, Reader>{g, reader, Sink<T>(y), ArgmaxRef<T>(argmax)});
          launch_sums(context, shape, y.matrix.rows(), pack_count(x), SumForward<T, Reader>{g, reader, Sink<T>(y)});
        });
      },
      x);
}

void pool_from_strips(Context& context, const PoolShape& shape, StripLayout layout, const NVMatrix& x,
                      const Output& y) {
  require_pool_of_strips(context, shape, layout, x, y.matrix);
  require_output(context, y, shape.output(), y.matrix, "pool_from_strips: y");
  with_readers<nvmatrix::ReadPath::kRestrict>(
      context,
      [&]<class Reader>(Reader reader) {
        launch_sums(context, shape, y.matrix.rows(), pack_count(y.matrix),
                    SumForward<BFloat16, FromStrips<Reader>>{
                        PoolGeometry(shape), {{shape.input, layout}, reader}, Sink<BFloat16>(y)});
      },
      x);
}

}  // namespace cudaconv
