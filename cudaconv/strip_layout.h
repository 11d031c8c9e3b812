// Images whose cases fill no whole number of TMA's lines can be cut into horizontal strips, which lie side by side as
// further cases until they nearly do. No halo is stored: on sm90 a window that leaves its strip reads on in the next,
// which is a fixed number of columns away. For a planner; not part of the public interface.
#pragma once

#include "cudaconv/image.h"

namespace cudaconv {

/// Strip s of case n is column s * pitch() + n. So each strip has its own padding, like that of a row, and after the
/// last there is a gap, which may hold anything. With one strip, the images are plain.
struct StripLayout {
  static constexpr int kMostStrips = 8;  // of whole packs, that many always fill their lines
  static constexpr int kMostCases = 1 << 20;

  int count = 1;
  int cases = 0;

  constexpr explicit operator bool() const { return count > 1; }

  constexpr int pitch() const { return nvmatrix::round_up(cases, 8); }
  constexpr int used_columns() const { return count * pitch(); }
  constexpr int columns() const { return nvmatrix::round_up(used_columns(), 64); }

  constexpr ImageShape strip_of(const ImageShape& image) const {
    return {image.channels, image.height / count, image.width};
  }

  /// What a sum over the columns of these images counts.
  Index cases_of(const NVMatrix& images) const { return *this ? Index{count} * cases : images.cols(); }

  /// Throws unless they are plain, or a matrix of bfloat16 with these columns.
  void require(const NVMatrix& images) const;
};

/// `image` is the whole one. Padding is copied as it is.
void fold_strips(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& images,
                 const NVMatrix& strips);
void unfold_strips(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& strips,
                   const NVMatrix& images);

}  // namespace cudaconv
