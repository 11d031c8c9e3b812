// The ways in which the sm90 weight-gradient kernel can cut up its product, and what each would cost. Plain host code.
//
// The rows are filters, and the columns are taps and channels. A warpgroup takes 64 filters by one TapBox, and a tile
// is up to three warpgroups that share either filters or box. The depth is runs of neighbouring output pixels, for one
// slab of cases; a step is one pixel. To fill the GPU the depth is cut into parts, each with a bank for its sums.
#pragma once

#include <array>
#include <ostream>
#include <vector>

#include "cudaconv/sm90/wrap.h"

namespace cudaconv::sm90 {

inline constexpr int kMaxWarpgroups = 3;
inline constexpr int kMaxColumnsOfThree = 192;  // what three warpgroups have the registers for
inline constexpr int kGradientBoxBytes = kSliceRows * kLineBytes;

/// Which runs each part takes, and which block takes each part of each tile.
struct DepthParts {
  /// The full parts take the runs below `shared_runs` in turn, so that all blocks sweep the image together and find
  /// each other's loads in the cache. A local layer's parts are its pixels instead.
  int full;
  int shared_runs;

  /// The other runs are one last, shorter part. The blocks that are left over take it for one tile after another.
  int runs;

  constexpr int count() const { return full + (runs > shared_runs ? 1 : 0); }
};

/// Of the kernel that gathers single packs. A step is one line of each row and column.
struct GatheringWgradTile {
  static constexpr int kStepPacks = kLineBytes / nvmatrix::kTexelBytes;

  int rows, columns;

  constexpr int stage_bytes() const { return (rows + columns) * kLineBytes; }
  constexpr int stages() const { return std::min(6, kBoxSpace / stage_bytes()); }
};

inline constexpr std::array<GatheringWgradTile, 5> kGatheringWgradTiles{
    {{128, 256}, {128, 192}, {128, 128}, {128, 64}, {64, 192}}};

struct GatheringWgradCut {
  int tile;  // in kGatheringWgradTiles
  Index parts;
};

struct WgradPlan {
  int filter_boxes;
  int tap_boxes;  // this or the one before is 1
  TapBox box;

  /// The box is a row of the kernel, and a step loads only its newest column: the others are those of earlier steps.
  bool slides = false;
  int run_length = 1;

  /// The other members are then for MergedRows::problem().
  bool merges_rows = false;

  /// If it is set, only the cycles are too.
  std::optional<GatheringWgradCut> gathers{};

  // What follows from these and the problem.
  int slab_cases = 0;
  int slabs = 0;  // at each pixel
  int row_tiles = 0;
  int column_tiles = 0;
  int tiles = 0;
  DepthParts parts{};
  double cycles = 0;

  constexpr int warpgroups() const { return filter_boxes * tap_boxes; }
  constexpr int columns() const { return nvmatrix::round_up(box.lines(), kColumnStep); }

  // For each TapBox there is a ring of slots, of which a step fills one and multiplies `window`.
  constexpr int window() const { return slides ? box.taps.x : 1; }
  constexpr int slot_lines() const { return box.lines() / window(); }
  constexpr int slot_bytes() const { return nvmatrix::round_up(slot_lines() * kLineBytes, kSwizzleAlignment); }

  /// Slots outlast their stage, and those at the ring's end are repeated before its start.
  constexpr int spare_slots() const { return 2 * (window() - 1); }

  /// With room for the columns past the last slot, which are multiplied and then dropped.
  constexpr int bytes(int stage_count) const {
    return stage_count * filter_boxes * kGradientBoxBytes + tap_boxes * (stage_count + spare_slots()) * slot_bytes() +
           (columns() - box.lines()) * kLineBytes;
  }
  constexpr int stages() const { return std::min(kMaxStages, (kBoxSpace - bytes(0)) / (bytes(1) - bytes(0))); }
};

std::ostream& operator<<(std::ostream& out, const WgradPlan& plan);

/// Never empty. `may_merge` says that the images and their gradients are whole matrices or runs of their rows.
std::vector<WgradPlan> wgrad_plans(const ConvShape& shape, Index cases, bool may_merge, int multiprocessors,
                                   Wrap wrap = {});

}  // namespace cudaconv::sm90
