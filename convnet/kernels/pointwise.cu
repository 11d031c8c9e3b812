#include "convnet/kernels/pointwise.h"

#include "convnet/kernels/common.h"
#include "nvmatrix/kernel/map.h"

namespace convnet {
namespace {

struct TimesPower {
  double base, scale, exponent;

  template <class R>
  NVMATRIX_HD R operator()(R factor, R sum) const {
    return factor * positive_pow(static_cast<R>(base) + static_cast<R>(scale) * sum, static_cast<R>(exponent));
  }
};

struct WhereEqual {
  template <class R>
  NVMATRIX_HD R operator()(R x, R y, R dy) const {
    return x == y ? dy : 0;
  }
};

template <class T>
struct NoisyRelu {
  Ref<T> x, dy, output;
  cudaconv::StepKey key;

  NVMATRIX_HD void operator()(Index row, Index col) const {
    using R = Real<T>;
    const RandomWords words = key.words(row, key.first_case + col);
    const R variance = 1 / (1 + std::exp(-x.get(row, col)));
    const R noise = to_normal<R>(words.word[0], words.word[1]) * std::sqrt(variance);
    const R y = rectify(x.get(row, col) + noise);
    output.set(row, col, !dy ? y : y > 0 ? dy.get(row, col) * (1 + noise * (1 - variance) / 2) : 0);
  }
};

// cuda-convnet's constants: no gamma and no white point.
template <class T>
struct RgbToLab {
  using R = Real<T>;

  Ref<T> x, dy, output;
  Index pixels;
  R lightness_shift;

  NVMATRIX_HD void operator()(Index pixel, Index col) const {
    const R to_xyz[3][3] = {{R(0.49), R(0.31), R(0.2)}, {R(0.17697), R(0.8124), R(0.01063)}, {0, R(0.01), R(0.99)}};
    const R to_lab[3][3] = {{0, 116, 0}, {500, -500, 0}, {0, 200, -200}};
    const auto row = [&](int channel) { return channel * pixels + pixel; };
    R curved[3];  // the curve's value, or with dy the gradient at its input
    for (int i = 0; i < 3; ++i) {
      R t = 0;
      for (int j = 0; j < 3; ++j) t += to_xyz[i][j] * x.get(row(j), col);
      const bool is_root = t > R(0.0088564517);
      curved[i] = is_root ? std::pow(t, R(0.3333)) : R(7.787037) * t + R(0.13793103);
      if (!dy) continue;
      R pull = 0;
      for (int j = 0; j < 3; ++j) pull += to_lab[j][i] * dy.get(row(j), col);
      curved[i] = pull * (is_root ? R(0.3333) * curved[i] / t : R(7.787037));
    }
    for (int i = 0; i < 3; ++i) {
      R sum = !dy && i == 0 ? lightness_shift : 0;
      for (int j = 0; j < 3; ++j) sum += (dy ? to_xyz[j][i] : to_lab[i][j]) * curved[j];
      output.set(row(i), col, sum);
    }
  }
};

}  // namespace

void times_power(Context& context, const NVMatrix& factor, const NVMatrix& sums, double base, double scale,
                 double exponent, const NVMatrix& output) {
  map(context, output, TimesPower{base, scale, exponent}, factor, sums);
}

void where_equal(Context& context, const NVMatrix& x, const NVMatrix& y, const NVMatrix& dy, const NVMatrix& output) {
  map(context, output, WhereEqual{}, x, y, dy);
}

void noisy_relu(Context& context, const NVMatrix& x, const NVMatrix* dy, const cudaconv::StepKey& key,
                const NVMatrix& output) {
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows(), x.cols(), NoisyRelu<T>{Ref<T>(x), optional_ref<T>(dy), Ref<T>(output), key});
  });
}

void rgb_to_lab(Context& context, const NVMatrix& x, const NVMatrix* dy, bool centred, const NVMatrix& output) {
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows() / 3, x.cols(),
           RgbToLab<T>{Ref<T>(x), optional_ref<T>(dy), Ref<T>(output), x.rows() / 3,
                       static_cast<Real<T>>(centred ? -66 : -16)});
  });
}

}  // namespace convnet
