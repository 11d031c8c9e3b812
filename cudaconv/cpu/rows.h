// Moves rows of cases between arrays. Rows that follow each other in both are one long run.
#pragma once

#include <algorithm>

#include "nvmatrix/dtype.h"

namespace cudaconv {

using nvmatrix::Index;

/// A row is often too short to pay for a call to memcpy, or for a vectorised loop's preparations.
template <class R>
void copy_rows(const R* from, Index from_step, Index rows, Index cols, R* to, Index to_step) {
  if (from_step == cols && to_step == cols) {
    std::copy_n(from, rows * cols, to);
    return;
  }
  constexpr Index kChunk = 4;
  Index col = 0;
  for (; col < cols % kChunk; ++col) {
    for (Index row = 0; row < rows; ++row) to[row * to_step + col] = from[row * from_step + col];
  }
  for (Index row = 0; col < cols && row < rows; ++row) {
    for (Index i = col; i < cols; i += kChunk)
      __builtin_memcpy(to + row * to_step + i, from + row * from_step + i, kChunk * sizeof(R));
  }
}

/// `from` has no padding.
template <class R>
void add_rows(const R* __restrict__ from, Index rows, Index cols, R* __restrict__ to, Index to_step) {
  if (to_step == cols) {
    for (Index i = 0; i < rows * cols; ++i) to[i] += from[i];
    return;
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < cols; ++col) to[row * to_step + col] += from[row * cols + col];
  }
}

}  // namespace cudaconv
