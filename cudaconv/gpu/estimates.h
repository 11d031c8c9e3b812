// For the estimates by which kernels choose their tiles.
#pragma once

#include <cmath>
#include <initializer_list>

namespace cudaconv {

/// The time of work that several limits hold back: that of the worst, and somewhat more if others are near it.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

}  // namespace cudaconv
