// With cases innermost, the pixels of a row are one run of cases, on which a horizontal tap is a shift. A kernel that
// takes that run for its cases has full lines, whatever the minibatch. Plain host code.
#pragma once

#include <optional>

#include "cudaconv/gpu/fprop_problem.h"
#include "cudaconv/sm90/boxes.h"

namespace cudaconv::sm90 {

/// Horizontal tap t reads `t * step - lead` further along the run. The step is 0 where rows are not merged.
struct RunShift {
  int step = 0, lead = 0;
};

class MergedRows {
 public:
  /// Nothing, for a convolution that cannot be merged or would not gain.
  static std::optional<MergedRows> of(ConvShape shape, Index cases) {
    const Index padded = NVMatrix::padded_stride(cases, DType::kBFloat16);
    if (shape.local || shape.stride.x != 1 || padded % kLineLength == 0) return std::nullopt;
    if (shape.kernel == Extent{1, 1} && shape.stride.y == 1 && shape.padding == Extent{0, 0} &&
        shape.input.height == shape.output.height && shape.input.width == shape.output.width) {
      for (ImageShape* image : {&shape.input, &shape.output})
        *image = {image->channels, 1, static_cast<int>(image->pixels())};
    }
    const Index reach =
        Index{shape.output.width} + shape.input.width + shape.padding.x + Index{shape.kernel.x} * shape.dilation.x;
    if (shape.output.width == 1 || reach > kMaxRows / padded) return std::nullopt;
    return MergedRows(shape, static_cast<int>(padded));
  }

  /// What the kernels are given. Its images are one row, whose pixels are the real rows, so windows slide downwards.
  /// Its vertical taps are the shifts.
  ConvShape turned() const {
    return {.input = {shape_.input.channels, 1, shape_.input.height},
            .output = {shape_.output.channels, 1, shape_.output.height},
            .kernel = {shape_.kernel.x, shape_.kernel.y},
            .stride = {1, shape_.stride.y},
            .padding = {0, shape_.padding.y},
            .groups = shape_.groups,
            .dilation = {1, shape_.dilation.y}};
  }

  /// The cases are those of a row of the image being written.
  FpropProblem problem(bool backward = false) const {
    return {turned(), Index{cases_} * (backward ? shape_.input : shape_.output).width, backward};
  }

  RunShift shift(bool backward = false) const {
    const int reach = (shape_.kernel.x - 1) * shape_.dilation.x;
    return {shape_.dilation.x * cases_, (backward ? reach - shape_.padding.x : shape_.padding.x) * cases_};
  }

  /// As straddle(), over all the shifts.
  double straddle(int line_length, bool backward = false) const {
    const Index run = problem(!backward).cases;
    double sum = 0;
    for (int tap = 0; tap < shape_.kernel.x; ++tap)
      sum += sm90::straddle(run, line_length, tap * shift(backward).step - shift(backward).lead);
    return sum / shape_.kernel.x;
  }

  /// Whether nothing but padding lies between the rows of these images.
  static bool suits(const NVMatrix& images) {
    return images.stride() == NVMatrix::padded_stride(images.cols(), images.dtype());
  }

  /// Such images, as those of turned().
  static NVMatrix view(const NVMatrix& images, const ImageShape& turned) {
    const Index run = images.rows() / turned.size() * images.stride();
    return NVMatrix::wrap(images.bytes(), turned.size(), run, run, images.dtype(), images.device());
  }

 private:
  MergedRows(const ConvShape& shape, int cases) : shape_(shape), cases_(cases) {}

  ConvShape shape_;
  int cases_;  // with their padding
};

}  // namespace cudaconv::sm90
