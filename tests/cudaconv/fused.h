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

  // The kernels sum their values before they round them, so the reference is a convolution in float32.
  NVMatrix unrounded(const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias) {
    NVMatrix y = blank(shape.output.size(), x.cols(), kWide);
    conv_forward(context(), shape, nvmatrix::clone(context(), x, kWide), nvmatrix::clone(context(), weights, kWide),
                 bias, y);
    return y;
  }

  void expect_sums(const NVMatrix& parts, const NVMatrix& y) {
    const Grid got = values(parts), images = values(y);
    const Index each = std::ssize(images.values) / got.rows;
    for (Index c = 0; c < got.rows; ++c) {
      for (int power = 1; power <= 2; ++power) {
        double total = 0, want = 0, magnitude = 0;
        for (Index col = power - 1; col < got.cols; col += 2) total += got(c, col);
        for (Index i = c * each; i < (c + 1) * each; ++i) {
          want += std::pow(images.values[i], power);
          magnitude += std::pow(std::abs(images.values[i]), power);
        }
        ASSERT_NEAR(total, want, magnitude * 256 * unit_roundoff(kWide)) << "channel " << c << ", power " << power;
      }
    }
  }
};

}  // namespace cudaconv
