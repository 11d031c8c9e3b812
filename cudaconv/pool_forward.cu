// One thread makes one pack of one row. The kernels are templates over the reader; the CPU runs them with the
// restrict one.
#include "cudaconv/cpu/max_pool_rows.h"
#include "cudaconv/kernel/pool_geometry.h"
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
    g.for_each_pixel(out, [&](int pixel, int /*place*/) {
      const Pack<T> values = widen<T>(x(pixel, pack));
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += values[i];
    });
    const auto scale = g.sum_scale<Real<T>>(out.y, out.x);
    for (auto& value : sum.lane) value *= scale;
    y.store(row, pack, sum);
  }
};

// All of a window's loads are under way at once. A pixel outside the image is replaced by the nearest one inside,
// which cannot change the argmax.
template <int kWindow, class Reader>
struct PackedMaxForward {
  PoolGeometry g;
  Reader x;
  Sink<BFloat16> y;
  ArgmaxRef<BFloat16> argmax;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord out = g.output.place(row);
    Texel values[kWindow * kWindow];
    int places[kWindow * kWindow];
    NVMATRIX_UNROLL
    for (int i = 0; i < kWindow * kWindow; ++i) {
      const int in_y = smaller(larger(g.down.origin(out.y) + i / kWindow, 0), g.input.height() - 1);
      const int in_x = smaller(larger(g.across.origin(out.x) + i % kWindow, 0), g.input.width() - 1);
      values[i] = x(g.input.row(out.channel, in_y, in_x), pack);
      places[i] = g.place(in_y, in_x, out.y, out.x);
    }
    PackedMax max(values[0], places[0]);
    NVMATRIX_UNROLL
    for (int i = 1; i < kWindow * kWindow; ++i) max.offer(values[i], places[i]);
    y.store(row, pack, widen<BFloat16>(max.best()));
    argmax.store_bytes(row, pack, max.places());
  }
};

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
          run(SumForward<T, Reader>{g, reader, Sink<T>(y)});
        });
      },
      x);
}

}  // namespace cudaconv
