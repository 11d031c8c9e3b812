// The shared memory of the sm80 kernels of a Stem. Plain host code, which a planner can ask.
#pragma once

#include "cudaconv/conv.h"

namespace cudaconv::sm80::stem {

inline constexpr int kThreads = 128;
inline constexpr int kBlockFilters = 64;
inline constexpr int kBlockCases = 16;
inline constexpr int kSliceDepth = 16;

/// A window is padded to one of these many slices.
inline constexpr int kFewSlices = 4, kMostSlices = 10;

/// Rows of the output whose input is on its way.
inline constexpr int kRowsAhead = 3;

/// A ring of rows of the input. A line is one channel of one pixel, and a row has the first pack of each of its lines
/// and then the second. Neighbours in a window's depth are in different banks, also across rows.
struct Ring {
  /// For that many neighbouring outputs.
  Ring(const ConvShape& conv, int outputs)
      : lines((Index{outputs - 1} * conv.stride.x + conv.kernel.x) * conv.input.channels),
        rows(nvmatrix::round_up<Index>(conv.kernel.y + Index{kRowsAhead} * conv.stride.y, kBankPacks)) {
    const Index window_lines = Index{conv.kernel.x} * conv.input.channels;
    row_packs = window_lines + nvmatrix::round_up<Index>(2 * lines - window_lines, kBankPacks);
  }

  Index bytes() const { return rows * row_packs * nvmatrix::kTexelBytes; }

  static constexpr Index kBankPacks = 8;

  Index lines, rows, row_packs;
};

/// A thread loads at most one pack of each row, and three blocks fit in the shared memory of an RTX card.
inline bool takes(const ConvShape& conv) {
  constexpr Index kMostBytes = Index{32} << 10;
  const Ring ring(conv, 3);
  return conv.bank_rows() <= Index{kMostSlices} * kSliceDepth && 2 * ring.lines <= kThreads &&
         ring.bytes() <= kMostBytes;
}

}  // namespace cudaconv::sm80::stem
