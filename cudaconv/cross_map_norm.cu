// The kernels for any window and type; cpu/ and gpu/ have faster ones for the usual. One thread makes one pack. Each
// window is summed afresh: a running sum would keep the rounding error of a large value after that value has left the
// window. Threads are numbered with the channel innermost, so that a block's windows mostly hit its own cache.
#include "cudaconv/cross_map_norm.h"

#include "cudaconv/cpu/norm_rows.h"
#include "cudaconv/gpu/norm_tiles.h"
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

// y = x * D ^ exponent
template <class T>
struct Forward {
  Windows<T> windows;
  RestrictReader x;
  Real<T> exponent;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index item, Index pack) const {
    const auto [pixel, channel] = windows.channels.divide(static_cast<int>(item));
    const int row = channel * windows.step + pixel;
    const Pack<T> denominators = windows.denominators(channel, pixel, x, pack);
    Pack<T> values = widen<T>(x(row, pack));
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) values[i] *= positive_pow(denominators[i], exponent);
    y.store(row, pack, values);
  }
};

// The ratios are y / D.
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

void require_pooled(const Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                    const NVMatrix& pooled, const NVMatrix* argmax) {
  validate(norm);
  pool.validate();
  require_images(context, x, norm.image, x, "a pooled normalisation: x");
  require_images(context, pooled, pool.output(), x, "a pooled normalisation: the pool's side");
  if (argmax != nullptr) nvmatrix::require(context, *argmax, pooled.rows(), x.cols(), DType::kUInt8, "the argmax");
  if (!can_pool_norm(x.device(), x.dtype(), norm, pool) || (argmax != nullptr && !argmax->is_aligned())) {
    throw OperandError("there is no fused kernel for this normalisation and pool of ", x);
  }
}

template <class T>
void launch_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, double exponent, const Output& y) {
  launch(context, x.rows(), pack_count(x),
         Forward<T>{Windows<T>(norm), RestrictReader(x), static_cast<Real<T>>(exponent), Sink<T>(y)});
}

}  // namespace

void cross_map_norm_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Output& y) {
  require_images(context, x, norm.image, x, "cross_map_norm_forward: x");
  require_output(context, y, norm.image, x, "cross_map_norm_forward: y");
  validate(norm);
  const NVMatrix images = aligned(context, x);
  if (has_norm_tiles(context.device(), norm, x.dtype())) return norm_tiles_forward(context, norm, images, y);
  if (has_norm_rows(norm, x)) return norm_rows_forward(norm, x, y);
  with_float_type(x.dtype(), [&]<class T>() { launch_forward<T>(context, norm, images, -norm.power, y); });
}

void cross_map_norm_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy,
                             const Output& dx) {
  require_images(context, x, norm.image, x, "cross_map_norm_backward: x");
  require_images(context, dy, norm.image, x, "cross_map_norm_backward: dy");
  require_output(context, dx, norm.image, x, "cross_map_norm_backward: dx");
  validate(norm);
  const NVMatrix images = aligned(context, x);
  const NVMatrix gradients = aligned(context, dy);
  if (has_norm_tiles(context.device(), norm, x.dtype()))
    return norm_tiles_backward(context, norm, images, gradients, dx);
  if (has_norm_rows(norm, x)) return norm_rows_backward(norm, x, dy, dx);
  const NVMatrix ratios = nvmatrix::scratch_matrix(context, x.rows(), x.cols(), x.dtype());
  with_float_type(x.dtype(), [&]<class T>() {
    launch_forward<T>(context, norm, images, -norm.power - 1, ratios);
    launch(context, x.rows(), pack_count(x),
           Backward<T>{Windows<T>(norm), RestrictReader(images), RestrictReader(ratios), RestrictReader(gradients),
                       Sink<T>(dx)});
  });
}

bool can_pool_norm(nvmatrix::Device device, DType dtype, const CrossMapNorm& norm, const PoolShape& pool) {
  return has_norm_tiles(device, norm, dtype) && dtype == DType::kBFloat16 && pool.kind == PoolKind::kMax &&
         pool.input == norm.image && pool.window == Extent{3, 3} && pool.stride == Extent{2, 2};
}

void norm_pool_forward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                       const Output& y, const NVMatrix* argmax) {
  require_pooled(context, norm, pool, x, y.matrix, argmax);
  require_output(context, y, pool.output(), x, "norm_pool_forward: y");
  norm_tiles_pooled_forward(context, norm, pool, aligned(context, x), y, argmax);
}

void norm_pool_backward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                        const NVMatrix& dy, const NVMatrix& argmax, const Output& dx) {
  require_pooled(context, norm, pool, x, dy, &argmax);
  require_output(context, dx, norm.image, x, "norm_pool_backward: dx");
  norm_tiles_pooled_backward(context, norm, pool, aligned(context, x), aligned(context, dy), argmax, dx);
}

}  // namespace cudaconv
