#include "cudaconv/gpu/gathering_tile.h"

#include <cmath>

#include "cudaconv/gpu/estimates.h"

namespace cudaconv {
namespace {

using nvmatrix::ceil_div;

constexpr int kOctet = 8;

// Cycles, fitted to an H100 with tests/tuning/time_sm90_plans.cpp.
constexpr double kPerLaunch = 2900;
constexpr double kPerCluster = 740;
constexpr double kPerPart = 265;
constexpr double kPerStepRow = 3.5;
constexpr double kPerStepColumn = 4.8;
constexpr double kPerLoneColumn = 3.6;  // more, where a stride leaves each pack alone in its sector
constexpr double kPerTile = 790;
constexpr double kPerResult = 0.27;
constexpr double kPerMemoryByte = 0.083;

// A cluster lies within a group of multiprocessors, so with large ones some of those are left over.
constexpr double kShareForClusters = 0.73;

// Of the time that a last wave would leave idle. Two blocks share a multiprocessor, which hides the rest.
constexpr double kIdleShare = 0.37;

// These two are of the tiles that have the most.

Extent taps_of(const FpropProblem& problem) {
  const ConvShape& shape = problem.shape;
  const Extent stride = problem.backward ? shape.stride : Extent{1, 1};
  return {ceil_div(shape.kernel.y, stride.y), ceil_div(shape.kernel.x, stride.x)};
}

Index steps_of(const FpropProblem& problem) {
  const int octets = ceil_div(problem.source().channels / problem.shape.groups, kOctet);
  return ceil_div(taps_of(problem).area() * octets, GatheringTile::kStepOctets);
}

}  // namespace

PixelTiling GatheringTile::tiling(const FpropProblem& problem) const {
  const int cases_in_a_pack = problem.packs_channels ? 1 : kOctet;
  return problem.tiling(ceil_div(problem.cases, cases_in_a_pack), columns / cases_in_a_pack);
}

Index GatheringTile::count(const FpropProblem& problem) const {
  return tiling(problem).tiles() * problem.shape.groups * ceil_div(problem.group_rows(), rows);
}

double GatheringTile::cycles(const FpropProblem& problem, int multiprocessors) const {
  const ConvShape& shape = problem.shape;
  const double share =
      static_cast<double>(count(problem) * parts) / multiprocessors / (parts > 2 ? kShareForClusters : 1);
  const double each = share < 1 ? 1 : std::lerp(share, std::ceil(share), kIdleShare);
  const auto most = static_cast<double>(ceil_div(steps_of(problem), parts));
  const double mean = most * static_cast<double>(shape.kernel.area()) /
                      static_cast<double>(taps_of(problem).area() * problem.pixel_classes());
  const bool is_lone =
      !problem.backward && shape.stride.x > 1 && problem.cases <= (problem.packs_channels ? 1 : kOctet);
  const double step = rows * kPerStepRow + columns * (kPerStepColumn + (is_lone ? kPerLoneColumn : 0));
  const double work = std::max(most, each * mean) * step + each * (kPerTile + rows * columns * kPerResult);
  const double memory = 2.0 * static_cast<double>(problem.values_moved()) * kPerMemoryByte / multiprocessors;
  return kPerLaunch + (parts > 1 ? kPerCluster + parts * kPerPart : 0) + overlapped({work, memory});
}

std::ostream& operator<<(std::ostream& out, const GatheringTile& tile) {
  return out << "rows=" << tile.rows << " columns=" << tile.columns << " parts=" << tile.parts;
}

std::vector<GatheringTile> gathering_tiles(const FpropProblem& problem, int most_parts) {
  if (problem.shape.local || problem.pooled || !has_countable_taps(problem.shape)) return {};
  std::vector<GatheringTile> tiles;
  for (const int rows : {64, 128}) {
    if (rows / 2 >= problem.group_rows() && rows > 64) continue;
    for (const int columns : {64, 128}) {
      for (const int parts : {1, 2, 3, 4, 6, 8}) {
        if (parts <= most_parts && parts <= steps_of(problem)) tiles.push_back({rows, columns, parts});
      }
    }
  }
  return tiles;
}

bool suits_gathering(const FpropProblem& problem, const FpropOperands& operands) {
  // It counts packs in an int.
  const auto is_small = [](const NVMatrix& matrix) { return matrix.rows() * matrix.stride() <= kMaxRows; };
  return operands.epilogue.sums == nullptr && is_small(operands.images) && is_small(operands.weights) &&
         (operands.bias == nullptr || operands.bias->size() == problem.target().channels);
}

}  // namespace cudaconv
