// How the gathering fprop kernel can cut up a layer, and what each way would cost. Plain host code.
#pragma once

#include <ostream>
#include <vector>

#include "cudaconv/gpu/fprop_problem.h"
#include "cudaconv/gpu/pixel_tiling.h"

namespace cudaconv {

struct GatheringTile {
  /// A step of the depth is this many octets: eight channels at one tap.
  static constexpr int kStepOctets = 8;
  static constexpr int kMostParts = 8;

  int rows, columns;  // each 64 or 128
  int parts;          // of the depth, for the blocks of a cluster

  PixelTiling tiling(const FpropProblem& problem) const;
  Index count(const FpropProblem& problem) const;
  double cycles(const FpropProblem& problem, int multiprocessors) const;
};

std::ostream& operator<<(std::ostream& out, const GatheringTile& tile);

/// The kernel divides taps as floats, and keeps places in an int with room to spare.
inline bool has_countable_taps(const ConvShape& shape) {
  constexpr int kMost = 1 << 16;
  const auto fits = [&](int Extent::* side, Index length) {
    return length + Index{shape.padding.*side} + Index{shape.kernel.*side} * shape.dilation.*side + shape.stride.*side <
           Index{kMost} << 8;
  };
  return shape.kernel.area() < kMost &&
         fits(&Extent::y, shape.input.height + Index{shape.output.height} * shape.stride.y) &&
         fits(&Extent::x, shape.input.width + Index{shape.output.width} * shape.stride.x);
}

/// None, for a layer that the kernel cannot take.
std::vector<GatheringTile> gathering_tiles(const FpropProblem& problem, int most_parts);

/// Whether it can take these operands too.
bool suits_gathering(const FpropProblem& problem, const FpropOperands& operands);

}  // namespace cudaconv
