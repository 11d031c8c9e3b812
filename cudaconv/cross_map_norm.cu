// One thread makes one pack of one row. Each window is summed afresh: a running sum would keep the rounding error of
// a large value after that value has left the window. Threads are numbered with the channel innermost, so that a
// block's windows overlap and mostly hit its own cache.
#include "cudaconv/cross_map_norm.h"

#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

template <class T>
struct Windows {
  using R = Real<T>;

  // The rows first, first + step, and so on.
  struct Rows {
    int first, count;
  };

  explicit Windows(const CrossMapNorm& norm)
      : channels(norm.image.channels),
        size(norm.size),
        step(static_cast<int>(norm.image.pixels())),
        blocked(norm.blocked),
        scale(static_cast<R>(norm.scale)),
        power(static_cast<R>(norm.power)),
        min_div(static_cast<R>(norm.min_div)) {}

  NVMATRIX_HD Rows around(int channel, int pixel, int before) const {
    const int start = blocked ? channel - size.divide(channel).remainder : channel - before;
    const int begin = larger(start, 0);
    return {begin * step + pixel, smaller(start + size.value(), channels.value()) - begin};
  }

  // The window of a channel, and the channels whose windows hold it. They differ where the size is even.
  NVMATRIX_HD Rows window(int channel, int pixel) const { return around(channel, pixel, size.value() / 2); }
  NVMATRIX_HD Rows holders(int channel, int pixel) const { return around(channel, pixel, (size.value() - 1) / 2); }

  NVMATRIX_HD Pack<T> dot(Rows rows, const RestrictReader& a, const RestrictReader& b, Index pack) const {
    Pack<T> sum{};
    for (int j = 0; j < rows.count; ++j) {
      const Pack<T> left = widen<T>(a(rows.first + j * step, pack));
      const Pack<T> right = widen<T>(b(rows.first + j * step, pack));
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) sum[i] += left[i] * right[i];
    }
    return sum;
  }

  NVMATRIX_HD Pack<T> denominators(int channel, int pixel, const RestrictReader& x, Index pack) const {
    Pack<T> result = dot(window(channel, pixel), x, x, pack);
    for (R& value : result.lane) value = min_div + scale * value;
    return result;
  }

  Divisor channels, size;
  int step;
  bool blocked;
  R scale, power, min_div;
};

template <class T>
struct Forward {
  Windows<T> windows;
  RestrictReader x;
  Sink<T> y;
  Ref<T> ratios;

  NVMATRIX_HD void operator()(Index item, Index pack) const {
    const auto [pixel, channel] = windows.channels.divide(static_cast<int>(item));
    const int row = channel * windows.step + pixel;
    const Pack<T> denominators = windows.denominators(channel, pixel, x, pack);
    Pack<T> values = widen<T>(x(row, pack));
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) values[i] *= positive_pow(denominators[i], -windows.power);
    y.store(row, pack, values);
    if (!ratios) return;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) values[i] = quick_divide(values[i], denominators[i]);
    ratios.store(row, pack, values);
  }
};

template <class T>
struct Backward {
  Windows<T> windows;
  RestrictReader x, ratios, dy;
  Sink<T> dx;

  NVMATRIX_HD void operator()(Index item, Index pack) const {
    const auto [pixel, channel] = windows.channels.divide(static_cast<int>(item));
    const int row = channel * windows.step + pixel;
    const Pack<T> denominators = windows.denominators(channel, pixel, x, pack);
    const Pack<T> pull = windows.dot(windows.holders(channel, pixel), dy, ratios, pack);
    const Pack<T> values = widen<T>(x(row, pack));
    Pack<T> result = widen<T>(dy(row, pack));
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      result[i] = result[i] * positive_pow(denominators[i], -windows.power) -
                  2 * windows.scale * windows.power * values[i] * pull[i];
    }
    dx.store(row, pack, result);
  }
};

void validate(const CrossMapNorm& norm) {
  if (norm.size < 1 || norm.size > kMaxRows - norm.image.channels) {
    throw OperandError("a normalisation window cannot have ", norm.size, " channels; it starts at 1");
  }
}

}  // namespace

void cross_map_norm_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Output& y,
                            const NVMatrix* ratios) {
  require_images(context, x, norm.image, x, "cross_map_norm_forward: x");
  require_output(context, y, norm.image, x, "cross_map_norm_forward: y");
  if (ratios != nullptr) require_images(context, *ratios, norm.image, x, "cross_map_norm_forward: the ratios");
  validate(norm);
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows(), pack_count(x),
           Forward<T>{Windows<T>(norm), RestrictReader(aligned(context, x)), Sink<T>(y), optional_ref<T>(ratios)});
  });
}

void cross_map_norm_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& ratios,
                             const NVMatrix& dy, const Output& dx) {
  require_images(context, x, norm.image, x, "cross_map_norm_backward: x");
  require_images(context, ratios, norm.image, x, "cross_map_norm_backward: the ratios");
  require_images(context, dy, norm.image, x, "cross_map_norm_backward: dy");
  require_output(context, dx, norm.image, x, "cross_map_norm_backward: dx");
  validate(norm);
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows(), pack_count(x),
           Backward<T>{Windows<T>(norm), RestrictReader(aligned(context, x)), RestrictReader(aligned(context, ratios)),
                       RestrictReader(aligned(context, dy)), Sink<T>(dx)});
  });
}

}  // namespace cudaconv
