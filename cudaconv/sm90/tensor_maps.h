// How TMA sees images and weights: as five-dimensional tensors. Whatever lies outside a dimension
// arrives as zero. That gives a convolution's padding, and keeps a row's padding and the other groups' channels out of
// every sum.
#pragma once

#include <cuda.h>

#include "cudaconv/strip_layout.h"

namespace cudaconv::sm90 {

struct BoxShape {
  int line_length;  // 64, 32 or 16 columns; the swizzle spans one line, but bytes have none
  int channels;
  Extent pixels{1, 1};
  bool y_first = false;  // swaps the dimensions x and y
};

/// The matrix, which must be aligned, is a stack of planes of that shape: an image's groups, or banks of filters.
/// Dimensions, innermost first: column, channel, x, y, plane.
CUtensorMap tensor_map(const NVMatrix& matrix, const ImageShape& plane, const BoxShape& box);

/// Images that may be in strips, which are then the planes. A column is a case. If it `joins_tails`, those of all
/// strips are instead side by side in one plane, as they are stored.
class StripMaps {
 public:
  StripMaps(const NVMatrix& matrix, const ImageShape& whole, const BoxShape& box, StripLayout strips, bool joins_tails);

  /// For a line, whose first case then counts from the start of its map.
  NVMATRIX_HD const CUtensorMap& map_of(int& first_case) const {
    if (first_case < body_) return bodies_;
    first_case -= body_;
    return tails_;
  }

 private:
  CUtensorMap bodies_{}, tails_{};
  int body_;
};

}  // namespace cudaconv::sm90
