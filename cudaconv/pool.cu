// One thread makes one pack of one row, forward and backward, so nothing is scattered and no atomics are needed.
// The kernels are templates over the reader; the CPU runs them with the restrict one.
#include "cudaconv/pool.h"

#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/any_ref.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

struct Interval {
  int begin, end;
};

class PoolAxis {
 public:
  PoolAxis(int length, int outputs, int window, int stride, int start)
      : length_(length), outputs_(outputs), window_(window), start_(start), stride_(stride) {}

  NVMATRIX_HD int window() const { return window_; }
  NVMATRIX_HD int origin(int output) const { return start_ + output * stride_.value(); }

  NVMATRIX_HD Interval pixels_of(int output) const {
    return {larger(origin(output), 0), smaller(origin(output) + window_, length_)};
  }

  NVMATRIX_HD Interval windows_over(int pixel) const {
    const int offset = pixel - start_;
    if (offset < 0) return {0, 0};
    return {offset < window_ ? 0 : stride_.divide(offset - window_).quotient + 1,
            smaller(stride_.divide(offset).quotient + 1, outputs_)};
  }

 private:
  int length_, outputs_, window_, start_;
  Divisor stride_;
};

struct PoolGeometry {
  explicit PoolGeometry(const PoolShape& s)
      : input(s.input),
        output(s.output()),
        down(s.input.height, s.outputs.y, s.window.y, s.stride.y, s.start.y),
        across(s.input.width, s.outputs.x, s.window.x, s.stride.x, s.start.x),
        kind(s.kind) {}

  // The place of a pixel in the window of an output.
  NVMATRIX_HD int place(int y, int x, int out_y, int out_x) const {
    return (y - down.origin(out_y)) * across.window() + x - across.origin(out_x);
  }

  template <class R>
  NVMATRIX_HD R sum_scale(int out_y, int out_x) const {
    const Interval ys = down.pixels_of(out_y);
    const Interval xs = across.pixels_of(out_x);
    return kind == PoolKind::kSum ? R{1} : R{1} / static_cast<R>((ys.end - ys.begin) * (xs.end - xs.begin));
  }

  // Calls visit(input row, place in the window) for each pixel under an output, in row-major order.
  template <class Visit>
  NVMATRIX_HD void for_each_pixel(Place out, const Visit& visit) const {
    const Interval ys = down.pixels_of(out.y);
    const Interval xs = across.pixels_of(out.x);
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) visit(input.row(out.channel, y, x), place(y, x, out.y, out.x));
    }
  }

  // Calls visit(output row, y, x) for each window over a pixel.
  template <class Visit>
  NVMATRIX_HD void for_each_window(Place in, const Visit& visit) const {
    const Interval ys = down.windows_over(in.y);
    const Interval xs = across.windows_over(in.x);
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) visit(output.row(in.channel, y, x), y, x);
    }
  }

  ImageRows input, output;
  PoolAxis down, across;
  PoolKind kind;
};

// The winners' places, for one pack of T at a time.
template <class T>
class WinnerRef {
 public:
  struct Places {
    int lane[kLanes<T>];
  };

  explicit WinnerRef(const NVMatrix* winners) {
    if (winners == nullptr) return;
    ref_ = AnyRef::of(*winners);
    cols_ = winners->cols();
    vectors_ = winners->dtype() == DType::kUInt8 && winners->is_aligned();
  }

  NVMATRIX_HD Places load(Index row, Index pack) const {
    Places places{};
    if (vectors_) {
      const auto bytes = load_aligned<Bytes>(address(row, pack));
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) places.lane[i] = bytes.lane[i];
    } else {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        if (pack * kLanes<T> + i < cols_) places.lane[i] = ref_.get<int>(row, pack * kLanes<T> + i);
      }
    }
    return places;
  }

  NVMATRIX_HD void store(Index row, Index pack, const Places& places) const {
    if (vectors_ && (pack + 1) * kLanes<T> <= cols_) {
      Bytes bytes;
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) bytes.lane[i] = static_cast<std::uint8_t>(places.lane[i]);
      store_aligned(address(row, pack), bytes);
    } else {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) {
        if (pack * kLanes<T> + i < cols_) ref_.set(row, pack * kLanes<T> + i, places.lane[i]);
      }
    }
  }

 private:
  struct alignas(kLanes<T>) Bytes {
    std::uint8_t lane[kLanes<T>];
  };

  NVMATRIX_HD void* address(Index row, Index pack) const {
    return static_cast<std::uint8_t*>(ref_.data) + row * ref_.stride + pack * kLanes<T>;
  }

  AnyRef ref_;
  Index cols_ = 0;  // 0 if there are no winners, so that nothing is stored
  bool vectors_ = false;
};

template <class T, class Reader>
struct SelectForward {
  PoolGeometry g;
  Reader x;
  Sink<T> y;
  WinnerRef<T> winners;

  template <class Beats>
  NVMATRIX_HD void select(Index row, Index pack, Real<T> least, const Beats& beats) const {
    const Place out = g.output.place(row);
    const int first = g.place(g.down.pixels_of(out.y).begin, g.across.pixels_of(out.x).begin, out.y, out.x);
    Pack<T> best;
    typename WinnerRef<T>::Places places;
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
    winners.store(row, pack, places);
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
    const Place out = g.output.place(row);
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

template <class T, class Reader>
struct SelectBackward {
  PoolGeometry g;
  Reader dy;
  Sink<T> dx;
  WinnerRef<T> winners;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const Place in = g.input.place(row);
    Pack<T> sum{};
    g.for_each_window(in, [&](int window, int out_y, int out_x) {
      const Pack<T> gradients = widen<T>(dy(window, pack));
      const auto places = winners.load(window, pack);
      const int place = g.place(in.y, in.x, out_y, out_x);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += places.lane[i] == place ? gradients[i] : Real<T>{0};
    });
    dx.store(row, pack, sum);
  }
};

template <class T, class Reader>
struct SumBackward {
  PoolGeometry g;
  Reader dy;
  Sink<T> dx;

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

void require_winners(const Context& context, const PoolShape& shape, const NVMatrix& winners, Index cases) {
  nvmatrix::require(context, winners, shape.output().size(), cases, shape.winner_dtype(), "pooling: the winners");
}

bool windows_touch(int length, int outputs, int window, int stride, int start) {
  return Index{start} + window > 0 && start + Index{outputs - 1} * stride < length &&
         Index{length} + window <= kMaxRows;
}

}  // namespace

void PoolShape::validate() const {
  input.validate();
  output().validate();
  if (window.y < 1 || window.x < 1 || stride.y < 1 || stride.x < 1 || window.area() > kMaxRows) {
    throw OperandError("a pool cannot have window ", window, " and stride ", stride, ": both start at 1");
  }
  if (!windows_touch(input.height, outputs.y, window.y, stride.y, start.y) ||
      !windows_touch(input.width, outputs.x, window.x, stride.x, start.x)) {
    throw OperandError("of ", outputs, " windows of ", window, " with stride ", stride, " from ", start,
                       ", some lie wholly outside the ", Extent{input.height, input.width}, " image");
  }
}

void pool_forward(Context& context, const PoolShape& shape, const NVMatrix& x, const Output& y,
                  const NVMatrix* winners) {
  shape.validate();
  require_images(context, x, shape.input, x, "pool_forward: x");
  require_output(context, y, shape.output(), x, "pool_forward: y");
  if (winners != nullptr) require_winners(context, shape, *winners, x.cols());
  with_float_type(x.dtype(), [&]<class T>() {
    const auto run = [&](const auto& body) { launch(context, y.matrix.rows(), pack_count(x), body); };
    with_readers<nvmatrix::ReadPath::kRestrict>(
        context,
        [&]<class Reader>(Reader reader) {
          if (shape.selects()) {
            run(SelectForward<T, Reader>{PoolGeometry(shape), reader, Sink<T>(y), WinnerRef<T>(winners)});
          } else {
            run(SumForward<T, Reader>{PoolGeometry(shape), reader, Sink<T>(y)});
          }
        },
        x);
  });
}

void pool_backward(Context& context, const PoolShape& shape, const NVMatrix& dy, const NVMatrix* winners,
                   const Output& dx) {
  shape.validate();
  require_images(context, dy, shape.output(), dy, "pool_backward: dy");
  require_output(context, dx, shape.input, dy, "pool_backward: dx");
  if (shape.selects()) {
    if (winners == nullptr) throw OperandError("pool_backward: a max pool needs the winners from its forward pass");
    require_winners(context, shape, *winners, dy.cols());
  }
  with_float_type(dy.dtype(), [&]<class T>() {
    const auto run = [&](const auto& body) { launch(context, dx.matrix.rows(), pack_count(dy), body); };
    with_readers(
        context,
        [&]<class Reader>(Reader reader) {
          if (shape.selects()) {
            run(SelectBackward<T, Reader>{PoolGeometry(shape), reader, Sink<T>(dx), WinnerRef<T>(winners)});
          } else {
            run(SumBackward<T, Reader>{PoolGeometry(shape), reader, Sink<T>(dx)});
          }
        },
        dy);
  });
}

void pool_backward_to_ties(Context& context, const PoolShape& shape, const NVMatrix& x, const NVMatrix& y,
                           const NVMatrix& dy, const Output& dx) {
  shape.validate();
  if (!shape.selects()) throw OperandError("pool_backward_to_ties: only max and maxabs pools have ties");
  require_images(context, x, shape.input, x, "pool_backward_to_ties: x");
  require_images(context, y, shape.output(), x, "pool_backward_to_ties: y");
  require_images(context, dy, shape.output(), x, "pool_backward_to_ties: dy");
  require_output(context, dx, shape.input, x, "pool_backward_to_ties: dx");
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
