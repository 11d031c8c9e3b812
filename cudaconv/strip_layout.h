// Images whose cases fill no whole number of TMA's lines can be cut into horizontal strips, which lie side by side as
// further cases until they nearly do. No halo is stored: on sm90 a window that leaves its strip reads on in the next,
// which is a fixed number of columns away. For a planner; not part of the public interface.
#pragma once

#include "cudaconv/pool.h"

namespace cudaconv {

/// A strip has its own padding, like that of a row, and is cut into a body of whole lines and a tail of up to one. All
/// bodies come first, so that a window which leaves one reads whole lines of the next. After the tails there is a gap,
/// which may hold anything. With one strip, the images are plain.
struct StripLayout {
  static constexpr int kLine = 64;
  static constexpr int kMostStrips = 8;  // of whole packs, that many always fill their lines
  static constexpr int kMostCases = 1 << 20;

  int count = 1;
  int cases = 0;

  constexpr explicit operator bool() const { return count > 1; }

  constexpr int pitch() const { return nvmatrix::round_up(cases, 8); }
  constexpr int body() const { return (pitch() - 1) / kLine * kLine; }
  constexpr int tail() const { return pitch() - body(); }
  constexpr int first_of_tails() const { return count * body(); }
  constexpr int used_columns() const { return count * pitch(); }
  constexpr int columns() const { return nvmatrix::round_up(used_columns(), kLine); }

  constexpr int column(int strip, int own_case) const {
    return own_case < body() ? strip * body() + own_case : first_of_tails() + strip * tail() + own_case - body();
  }

  constexpr ImageShape strip_of(const ImageShape& image) const {
    return {image.channels, image.height / count, image.width};
  }

  /// What a sum over the columns of these images counts.
  Index cases_of(const NVMatrix& images) const { return *this ? Index{count} * cases : images.cols(); }

  /// Throws unless they are plain, or a matrix of bfloat16 with these columns.
  void require(const NVMatrix& images) const;
};

/// Throws unless they are the strips of such whole images.
void require_strips(const Context& context, const NVMatrix& strips, const ImageShape& image, StripLayout layout);

/// `image` is the whole one. Padding is copied as it is.
void fold_strips(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& images,
                 const NVMatrix& strips);
void unfold_strips(Context& context, const ImageShape& image, StripLayout layout, const NVMatrix& strips,
                   const NVMatrix& images);

/// An average or a sum over windows of the whole images, which may cross strips. Its output is plain, with the bits
/// that plain images give.
void pool_from_strips(Context& context, const PoolShape& shape, StripLayout layout, const NVMatrix& x, const Output& y);
void pool_backward_to_strips(Context& context, const PoolShape& shape, StripLayout layout, const NVMatrix& dy,
                             const Output& dx);

}  // namespace cudaconv
