// How a convolution reads the rows above and below a strip; see strip_layout.h. Those outside the image are outside the
// columns of a tensor map, and so arrive as zeros. For that the bodies and the tails have a map each.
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
    strips_ = layout.count;
    body_ = layout.body();
    tail_ = layout.tail();
    first_of_tails_ = layout.first_of_tails();
    share_ = std::min(
        1.0F, static_cast<float>(rows_past_a_strip(shape)) / static_cast<float>(shape.kernel.y * shape.output.height));
  }

  NVMATRIX_HD explicit operator bool() const { return tail_ != 0; }

  /// Where a line's first column is.
  struct Place {
    int column;  // in its map
    bool is_tail;
  };

  NVMATRIX_HD Place place_of(int column) const {
    const bool is_tail = *this && column >= first_of_tails_;
    return {is_tail ? column - first_of_tails_ : column, is_tail};
  }

  /// Moves a box whose row is `y + offset` to the strip that has it. If it is unset, nothing moves.
  NVMATRIX_HD void follow(bool is_tail, int& column, int& y, int offset = 0) const {
    const int strips = (y + offset >= height_ ? 1 : 0) - (y + offset < 0 ? 1 : 0);
    column += strips * pitch(is_tail);
    y -= strips * height_;
  }

  /// The rows at which a slab has more than zeros.
  NVMATRIX_HD int first_row(Place slab, int cases) const {
    return slab.column + cases <= pitch(slab.is_tail) ? 0 : -height_;
  }
  NVMATRIX_HD int end_row(Place slab) const {
    return slab.column >= (strips_ - 1) * pitch(slab.is_tail) ? height_ : 2 * height_;
  }

  int strips() const { return strips_; }

  /// For Strips. Blocks that take one body after another go down the whole image as if it were plain, and so find the
  /// rows above still in the cache. A tile then also tends to lie in one strip, and at an edge skips the padding.
  int sweep_cases() const { return body_; }

  /// What it adds to straddle().
  double further_lines(int line_length) const {
    return *this ? share_ * (straddle(kLineLength, line_length, tail_) - 1) * tail_ / (body_ + tail_) : 0;
  }

  /// The columns of each map. Without bodies, both have the tails.
  NVMatrix bodies(const NVMatrix& images) const {
    return body_ > 0 ? images.slice_cols(0, first_of_tails_) : images.view();
  }
  NVMatrix tails(const NVMatrix& images) const { return images.slice_cols(first_of_tails_, images.cols()); }

 private:
  NVMATRIX_HD int pitch(bool is_tail) const { return is_tail ? tail_ : body_; }

  int height_ = 0, strips_ = 1, body_ = 0, tail_ = 0, first_of_tails_ = 0;
  float share_ = 0;  // of the boxes
};

/// The columns that a tensor map may see.
inline NVMatrix without_gap(const NVMatrix& images, StripLayout layout) {
  return images.slice_cols(0, layout ? layout.used_columns() : images.cols());
}

}  // namespace cudaconv::sm90
