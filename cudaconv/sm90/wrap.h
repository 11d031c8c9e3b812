// How a convolution reads the rows above and below a strip; see strip_layout.h. Those outside the image are outside the
// columns of the tensor map, and so arrive as zeros.
#pragma once

#include "cudaconv/fused_conv.h"
#include "cudaconv/sm90/boxes.h"

namespace cudaconv::sm90 {

class Wrap {
 public:
  Wrap() = default;

  /// It is unset if no window leaves its strip.
  Wrap(const ConvShape& shape, StripLayout layout, bool backward = false) {
    if (!layout || rows_past_a_strip(shape) == 0) return;
    height_ = (backward ? shape.output : shape.input).height;
    pitch_ = layout.pitch();
    last_strip_ = layout.used_columns() - pitch_;
    share_ = std::min(
        1.0F, static_cast<float>(rows_past_a_strip(shape)) / static_cast<float>(shape.kernel.y * shape.output.height));
  }

  NVMATRIX_HD explicit operator bool() const { return pitch_ != 0; }

  /// Moves a box whose row is `y + offset` to the strip that has it. If it is unset, nothing moves.
  NVMATRIX_HD void follow(int& first_case, int& y, int offset = 0) const {
    const int strips = (y + offset >= height_ ? 1 : 0) - (y + offset < 0 ? 1 : 0);
    first_case += strips * pitch_;
    y -= strips * height_;
  }

  /// The rows at which those columns have more than zeros.
  NVMATRIX_HD int first_row(int end_case) const { return end_case <= pitch_ ? 0 : -height_; }
  NVMATRIX_HD int end_row(int first_case) const { return first_case >= last_strip_ ? height_ : 2 * height_; }

  int strips() const { return *this ? last_strip_ / pitch_ + 1 : 1; }

  /// What it adds to straddle().
  double further_lines(int line_length) const {
    return *this ? share_ * (straddle(kLineLength, line_length, pitch_) - 1) : 0;
  }

 private:
  int height_ = 0, pitch_ = 0, last_strip_ = 0;
  float share_ = 0;  // of the boxes
};

/// The columns that a tensor map may see.
inline NVMatrix without_gap(const NVMatrix& images, StripLayout layout) {
  return images.slice_cols(0, layout ? layout.used_columns() : images.cols());
}

}  // namespace cudaconv::sm90
