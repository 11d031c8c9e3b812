// Each thread gathers the gradients of its own pixels, so nothing is scattered and no atomics are needed.
// The kernels are templates over the reader; the CPU runs them with the restrict one.
#include "cudaconv/cpu/max_pool_rows.h"
#include "cudaconv/kernel/packed_pool.h"
#include "cudaconv/kernel/strip_places.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

template <class T, class Reader>
struct SelectBackward {
  PoolGeometry g;
  Reader dy;
  Sink<T> dx;
  ArgmaxRef<T> argmax;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord in = g.input.place(row);
    Pack<T> sum{};
    g.for_each_window(in, [&](int window, int out_y, int out_x) {
      const Pack<T> gradients = widen<T>(dy(window, pack));
      const auto places = argmax.load(window, pack);
      const int place = g.place(in.y, in.x, out_y, out_x);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += places.lane[i] == place ? gradients[i] : Real<T>{0};
    });
    dx.store(row, pack, sum);
  }
};

template <class T, class Reader, class Target = Sink<T>>
struct SumBackward {
  PoolGeometry g;
  Reader dy;
  Target dx;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    Pack<T> sum{};
    g.for_each_window(g.input.place(row), [&](int window, int out_y, int out_x) {
      const Pack<T> gradients = widen<T>(dy(window, pack));
      const auto scale = g.sum_scale<Real<T>>(out_y, out_x);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += scale * gradients[i];
    });
    dx.store(row, pack, sum);
  }
};

template <class T, class Reader>
struct TiesBackward {
  PoolGeometry g;
  Reader x, y, dy;
  Sink<T> dx;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const Pack<T> values = widen<T>(x(row, pack));
    Pack<T> sum{};
    g.for_each_window(g.input.place(row), [&](int window, int /*out_y*/, int /*out_x*/) {
      const Pack<T> outputs = widen<T>(y(window, pack));
      const Pack<T> gradients = widen<T>(dy(window, pack));
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += values[i] == outputs[i] ? gradients[i] : Real<T>{0};
    });
    dx.store(row, pack, sum);
  }
};

}  // namespace

void pool_backward(Context& context, const PoolShape& shape, const NVMatrix& dy, const NVMatrix* argmax,
                   const Output& dx) {
  shape.validate();
  require_images(context, dy, shape.output(), dy, "pool_backward: dy");
  require_output(context, dx, shape.input, dy, "pool_backward: dx");
  if (shape.selects()) {
    if (argmax == nullptr) throw OperandError("pool_backward: a max pool needs the argmax from its forward pass");
    require_argmax(context, shape, *argmax, dy.cols());
  }
  if (has_max_pool_rows(shape, dy)) return max_pool_rows_backward(shape, dy, *argmax, dx);
  const PoolGeometry g(shape);
  const auto run = [&](const auto& body) { launch(context, dx.matrix.rows(), pack_count(dy), body); };
  const int packed = shape.stride == Extent{2, 2} ? packed_window(shape, dy, argmax) : 0;
  with_readers(
      context,
      [&]<class Reader>(Reader reader) {
        if (packed == 2)
          return launch_packed_backward<2>(context, shape, pack_count(dy), reader, argmax,
                                           PlainPoolGrad{Sink<BFloat16>(dx)});
        if (packed == 3)
          return launch_packed_backward<3>(context, shape, pack_count(dy), reader, argmax,
                                           PlainPoolGrad{Sink<BFloat16>(dx)});
        with_float_type(dy.dtype(), [&]<class T>() {
          if (shape.selects()) return run(SelectBackward<T, Reader>{g, reader, Sink<T>(dx), ArgmaxRef<T>(argmax)});
          run(SumBackward<T, Reader>{g, reader, Sink<T>(dx)});
        });
      },
      dy);
}

void pool_backward_to_strips(Context& context, const PoolShape& shape, StripLayout layout, const NVMatrix& dy,
                             const Output& dx) {
  require_pool_of_strips(context, shape, layout, dx.matrix, dy);
  require_output(context, dx, layout.strip_of(shape.input), dx.matrix, "pool_backward_to_strips: dx");
  with_readers(
      context,
      [&]<class Reader>(Reader reader) {
        launch(context, shape.input.size(), pack_count(dy),
               SumBackward<BFloat16, Reader, IntoStrips>{
                   PoolGeometry(shape), reader, {{shape.input, layout}, Sink<BFloat16>(dx)}});
      },
      dy);
}

void pool_backward_to_ties(Context& context, const PoolShape& shape, const NVMatrix& x, const NVMatrix& y,
                           const NVMatrix& dy, const Output& dx) {
  shape.validate();
  if (!shape.selects()) throw OperandError("pool_backward_to_ties: only max and maxabs pools have ties");
  require_images(context, x, shape.input, x, "pool_backward_to_ties: x");
  require_images(context, y, shape.output(), x, "pool_backward_to_ties: y");
  require_images(context, dy, shape.output(), x, "pool_backward_to_ties: dy");
  require_output(context, dx, shape.input, x, "pool_backward_to_ties: dx");
  if (has_max_pool_rows(shape, x)) return max_pool_rows_backward_to_ties(shape, x, y, dy, dx);
  with_float_type(x.dtype(), [&]<class T>() {
    with_readers(
        context,
        [&]<class Reader>(Reader x_reader, Reader y_reader, Reader dy_reader) {
          launch(context, x.rows(), pack_count(x),
                 TiesBackward<T, Reader>{PoolGeometry(shape), x_reader, y_reader, dy_reader, Sink<T>(dx)});
        },
        x, y, dy);
  });
}

}  // namespace cudaconv
