// The tiles of the sm80 kernels, and what each would cost. Plain host code: the choice depends on the problem and the
// number of multiprocessors, never on timing.
#pragma once

#include <algorithm>
#include <array>

#include "cudaconv/conv.h"

namespace cudaconv::sm80 {

inline constexpr int kStepDepth = 32;

/// A warp multiplies this many rows by as many columns.
inline constexpr int kWarpSide = 64;

struct Tile {
  int rows, columns, stages;
  int blocks;  // on one multiprocessor, as far as its registers go

  // Cycles of a multiprocessor, fitted to an H100.
  double per_fprop_step, per_wgrad_step, per_tile;

  constexpr int threads() const { return rows / kWarpSide * (columns / kWarpSide) * 32; }
  constexpr int stage_bytes() const { return (rows + columns) * kStepDepth * 2; }
  constexpr int shared_bytes() const { return stages * stage_bytes(); }

  double cycles(Index tiles, double steps, double per_step, int multiprocessors) const {
    constexpr double kLeastFill = 0.625;  // of the blocks; with fewer, nothing fills the gaps
    const auto each = static_cast<double>(nvmatrix::ceil_div(tiles, multiprocessors));
    return std::max(each, kLeastFill * blocks) * (steps * per_step + per_tile);
  }
};

/// The first reads the least for its work. The second can hide its start and end behind another block. The third is for
/// few rows, and the last for few columns too.
inline constexpr std::array kTiles = {Tile{128, 256, 4, 1, 930, 1000, 7000}, Tile{128, 128, 3, 2, 460, 490, 2200},
                                      Tile{64, 256, 4, 2, 480, 490, 1700}, Tile{64, 64, 4, 6, 260, 260, 500}};

/// The row of kTiles for which cycles(tile) is least, or the forced one.
template <class Cycles>
int choose_tile(std::optional<int> forced, const Cycles& cycles) {
  if (forced && (*forced < 0 || *forced >= std::ssize(kTiles)))
    throw OperandError("no sm80 tile ", *forced, "; they are 0 to ", kTiles.size() - 1);
  return forced.value_or(std::ranges::min_element(kTiles, {}, cycles) - kTiles.begin());
}

/// Calls body<row>().
template <class Body>
void with_tile(int wanted, const Body& body) {
  [&]<int... kRow>(std::integer_sequence<int, kRow...> /*rows*/) {
    ((wanted == kRow ? body.template operator()<kRow>() : void()), ...);
  }(std::make_integer_sequence<int, kTiles.size()>{});
}

}  // namespace cudaconv::sm80
