// What the tests of fused kernels share.
#pragma once

#include <algorithm>
#include <cmath>

#include "cudaconv/batch_norm_parts.h"
#include "cudaconv/fused_conv.h"
#include "nvmatrix/copy.h"
#include "tests/support/grid.h"

namespace cudaconv {

using namespace support;
using Kind = Neuron::Kind;

inline constexpr DType kNarrow = DType::kBFloat16;
inline constexpr DType kWide = DType::kFloat32;

inline ConvShape shape_of(ImageShape input, int filters, int side, int stride, int padding, int groups = 1) {
  const auto outputs = [&](int length) {
    return static_cast<int>(window_count(length + 2 * padding, side, stride, false));
  };
  return {
      input, {filters, outputs(input.height), outputs(input.width)}, {side, side}, {stride, stride}, {padding, padding},
      groups};
}

class Fused : public OnTarget {
 protected:
  struct Norm {
    NVMatrix moments, scales, biases;

    Normalising with(Neuron neuron = {}) const { return {moments, &scales, biases, neuron}; }
  };

  NVMatrix random(Index rows, Index cols, DType type = kNarrow) {
    return upload(context(), random_grid(rows, cols, type), type);
  }
  NVMatrix blank(Index rows, Index cols, DType type = kNarrow) { return poisoned(context(), rows, cols, type); }
  NVMatrix like(const NVMatrix& model) { return blank(model.rows(), model.cols(), model.dtype()); }
  NVMatrix copy_of(const NVMatrix& model) { return upload(context(), values(model), model.dtype()); }
  Grid values(const NVMatrix& matrix) { return download(context(), matrix); }
  testing::AssertionResult same(const NVMatrix& got, const NVMatrix& want) {
    return matches(context(), got, values(want));
  }
  static ConvOptions options(std::optional<int> tile = std::nullopt) { return {GetParam().backend, tile}; }

  // Their products and sums are exact.
  NVMatrix whole_numbers(Index rows, Index cols, DType type = kNarrow) {
    Grid grid = random_grid(rows, cols, kNarrow);
    for (double& value : grid.values) value = std::clamp(std::round(value), -2.0, 2.0);
    return upload(context(), grid, type);
  }

  // The gap holds NaN.
  NVMatrix folded(const ImageShape& image, StripLayout layout, const NVMatrix& images) {
    NVMatrix strips = blank(layout.strip_of(image).size(), layout.columns());
    fold_strips(context(), image, layout, images, strips);
    return strips;
  }

  NVMatrix unfolded(const ImageShape& image, StripLayout layout, const NVMatrix& strips) {
    NVMatrix images = blank(image.size(), layout.cases);
    unfold_strips(context(), image, layout, strips, images);
    return images;
  }

  // Some scales are negative.
  Norm random_norm(int channels) {
    Grid moments = random_grid(2, channels, kWide);
    for (int c = 0; c < channels; ++c) moments(1, c) = 0.5 + std::abs(moments(1, c));
    return {upload(context(), moments, kWide), random(1, channels, kWide), random(1, channels, kWide)};
  }

  NVMatrix normalised(const ImageShape& image, const Norm& norm, Neuron neuron, const NVMatrix& x) {
    NVMatrix y = like(x);
    batch_norm_apply(context(), {.image = image, .neuron = neuron}, {x, &norm.scales, norm.biases}, nullptr, y,
                     {&norm.moments});
    return y;
  }

  // From the gradient after a norm's neuron to that before it.
  NVMatrix through_neuron(const ImageShape& image, const Norm& norm, Neuron neuron, const NVMatrix& x,
                          const NVMatrix& dy) {
    NVMatrix inner = like(x);
    batch_norm_backward(context(), {.image = image, .neuron = neuron}, {x, &norm.scales, norm.biases}, {&norm.moments},
                        dy, {.residual = &inner});
    return inner;
  }

  NVMatrix signs_of(const NVMatrix& images) {
    const Grid grid = values(images);
    const Index packs = nvmatrix::ceil_div(grid.cols, 8);
    Grid bytes(1, grid.rows * packs);
    for (Index row = 0; row < grid.rows; ++row) {
      for (Index col = 0; col < grid.cols; ++col)
        bytes(0, row * packs + col / 8) += grid(row, col) > 0 ? 1 << col % 8 : 0;
    }
    return upload(context(), bytes, DType::kUInt8);
  }

  // The kernels sum their values before they round them, so the reference is a convolution in float32.
  NVMatrix unrounded(const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias) {
    NVMatrix y = blank(shape.output.size(), x.cols(), kWide);
    conv_forward(context(), shape, nvmatrix::clone(context(), x, kWide), nvmatrix::clone(context(), weights, kWide),
                 bias, y);
    return y;
  }

  void expect_sums(const NVMatrix& parts, const NVMatrix& y) {
    const Grid images = values(y);
    expect_row_sums(values(parts), images, images, Grid(1, parts.rows()));
  }

  void expect_grad_sums(const NVMatrix& parts, const Norm& norm, const NVMatrix& x, const NVMatrix& dy) {
    expect_row_sums(values(parts), values(dy), values(x), values(norm.moments));
  }

 private:
  // Of each channel's terms, and of their products with its values less its mean.
  static void expect_row_sums(const Grid& parts, const Grid& terms, const Grid& values, const Grid& means) {
    const Index each = std::ssize(terms.values) / parts.rows;
    for (Index c = 0; c < parts.rows; ++c) {
      for (int sum = 0; sum < 2; ++sum) {
        double total = 0, want = 0, magnitude = 0;
        for (Index col = sum; col < parts.cols; col += 2) total += parts(c, col);
        for (Index i = c * each; i < (c + 1) * each; ++i) {
          want += terms.values[i] * (sum == 0 ? 1 : values.values[i] - means(0, c));
          magnitude += std::abs(terms.values[i]) * (sum == 0 ? 1 : std::abs(values.values[i]) + std::abs(means(0, c)));
        }
        ASSERT_NEAR(total, want, magnitude * 256 * unit_roundoff(kWide)) << "channel " << c << ", sum " << sum;
      }
    }
  }
};

}  // namespace cudaconv
