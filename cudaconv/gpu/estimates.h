// For the estimates by which kernels choose their tiles.
#pragma once

#include <cmath>
#include <initializer_list>

#include "cudaconv/image.h"

namespace cudaconv {

/// The time of work that several limits hold back: that of the worst, and somewhat more if others are near it.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// For blocks that take pieces of an image's columns in turn: how many of its rows a piece should have. count(rows) is
/// the number of such pieces. Starting one takes about as long as one and a half of its rows.
template <class Count>
int best_piece_rows(int height, int blocks, const Count& count) {
  const auto time_of = [&](int rows) { return nvmatrix::ceil_div(count(rows), blocks) * (2 * Index{rows} + 3); };
  int best = 1;
  for (int rows = 2; rows <= height; ++rows) {
    if (time_of(rows) <= time_of(best)) best = rows;
  }
  return best;
}

}  // namespace cudaconv
