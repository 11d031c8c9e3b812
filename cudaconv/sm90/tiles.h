// The tile shapes of the sm90 kernels, and the choice among them. Plain host code: it depends on the problem and the
// number of multiprocessors, never on timing.
#pragma once

#include <array>

#include "cudaconv/conv.h"

namespace cudaconv::sm90 {

/// Operands move in boxes of up to 64 lines, each line 64 bfloat16 elements.
inline constexpr int kBoxSide = 64;
inline constexpr int kLineBytes = 128;
inline constexpr int kBoxBytes = kBoxSide * kLineBytes;

/// The depth of one tensor-core instruction.
inline constexpr int kSliceDepth = 16;

/// A block's share of the product, in boxes.
struct Tile {
  int row_boxes;
  int col_boxes;
};

inline constexpr std::array kTiles = {Tile{1, 2}, Tile{1, 4}, Tile{2, 2}, Tile{2, 4}};

/// The part of a filter that one box holds: one tap or all of them on each axis, times some channels. With few
/// channels, taps fill the box, so a first layer needs no padded channels.
struct TapBox {
  Extent taps;
  int channels;
  Extent grid;  // boxes that it takes to cover the filter
  int channel_boxes;

  int lines() const { return static_cast<int>(taps.area()) * channels; }
  Index boxes() const { return grid.area() * channel_boxes; }
};

TapBox choose_tap_box(const ConvShape& shape);

/// What a pass would do with one tile shape.
struct Workload {
  Index tiles;
  Index steps;    // in each tile
  int slices;     // in each step
  int a_lines;    // in each box of rows
  int b_lines;    // in each box of columns
  int sum_bytes;  // written for each sum
};

double estimated_cycles(Tile tile, const Workload& workload, int multiprocessors);

/// The row of kTiles for which workload(tile) is cheapest, or the forced one.
template <class Describe>
int choose_tile(std::optional<int> forced, int multiprocessors, const Describe& workload) {
  constexpr int kCount = kTiles.size();
  if (forced) {
    if (*forced < 0 || *forced >= kCount) throw OperandError("no sm90 tile ", *forced, "; they are 0 to ", kCount - 1);
    return *forced;
  }
  const auto cycles = [&](int i) { return estimated_cycles(kTiles.at(i), workload(kTiles.at(i)), multiprocessors); };
  int best = 0;
  for (int i = 1; i < kCount; ++i) {
    if (cycles(i) < cycles(best)) best = i;
  }
  return best;
}

}  // namespace cudaconv::sm90
