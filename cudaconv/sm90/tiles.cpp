#include "cudaconv/sm90/tiles.h"

#include <algorithm>
#include <limits>

namespace cudaconv::sm90 {
namespace {

using nvmatrix::ceil_div;

// Rough rates of one multiprocessor. They only have to rank the tiles.
constexpr double kCyclesPerSlice = 32;  // of one box of rows by one box of columns
constexpr double kLoadBytesPerCycle = 40;
constexpr double kStoreBytesPerCycle = 32;
constexpr double kCyclesPerStep = 150;  // at the least, for the barriers
constexpr double kCyclesPerTile = 400;

// What one more box costs, in lines.
constexpr int kBoxOverhead = 16;

}  // namespace

TapBox choose_tap_box(const ConvShape& shape) {
  TapBox best{};
  Index best_cost = std::numeric_limits<Index>::max();
  for (const Extent taps : {Extent{1, 1}, Extent{1, shape.kernel.x}, shape.kernel}) {
    if (taps.area() > kBoxSide) continue;
    const int channel_boxes = ceil_div(shape.group_channels(), kBoxSide / static_cast<int>(taps.area()));
    const TapBox box{.taps = taps,
                     .channels = ceil_div(shape.group_channels(), channel_boxes),
                     .grid = {shape.kernel.y / taps.y, shape.kernel.x / taps.x},
                     .channel_boxes = channel_boxes};
    const Index cost = box.boxes() * (nvmatrix::round_up(box.lines(), kSliceDepth) + kBoxOverhead);
    if (cost < best_cost) {
      best = box;
      best_cost = cost;
    }
  }
  return best;
}

double estimated_cycles(Tile tile, const Workload& workload, int multiprocessors) {
  const double boxes = tile.row_boxes * tile.col_boxes;
  const double loaded = (tile.row_boxes * workload.a_lines + tile.col_boxes * workload.b_lines) * kLineBytes;
  const double step =
      std::max({boxes * workload.slices * kCyclesPerSlice, loaded / kLoadBytesPerCycle, kCyclesPerStep});
  const double store = boxes * kBoxSide * kBoxSide * workload.sum_bytes / kStoreBytesPerCycle;
  const auto waves = static_cast<double>(ceil_div(workload.tiles, multiprocessors));
  return waves * (static_cast<double>(workload.steps) * step + store + kCyclesPerTile);
}

}  // namespace cudaconv::sm90
