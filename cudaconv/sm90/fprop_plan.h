// The ways in which the sm90 fprop kernel can cut up a forward pass or an input gradient, and what each would cost.
// Plain host code: the choice depends on the problem and the number of multiprocessors, never on timing.
//
// The product's rows are channels of the image being written. Its columns are slabs: 64, 32 or 16 cases at one pixel.
// A warpgroup takes 64 rows by one strip of slabs, and a tile is two warpgroups that share either weights or strip.
#pragma once

#include <ostream>
#include <vector>

#include "cudaconv/gpu/gathering_tile.h"
#include "cudaconv/sm90/wrap.h"

namespace cudaconv::sm90 {

inline constexpr int kMaxSlices = 5;  // in a stage
inline constexpr int kMaxImageLoads = 8;
inline constexpr int kRecordBytes = 3 * 1024;  // of shared memory, for the schedule

struct FpropPlan {
  int slab_cases;
  int strips;  // in a tile: 1, by 128 rows; or 2, by 64
  int width;   // the most slabs in a strip
  TapBox box;

  /// If not 0, strips run along the image's rows, each of which is cut into this many. Otherwise they take slabs in
  /// the order of PixelTiling, cases first, which wastes none.
  int pieces = 0;

  /// A stage holds a strip's input once, for all the taps of one row of the kernel, and each tap starts one slab on.
  bool slides = false;

  /// A strip is two rows deep, and its slabs go down each column in turn.
  bool pooled = false;

  /// The other members are then for MergedRows::problem().
  bool merges_rows = false;

  /// If it is set, the other members are not: the gathering kernel takes the layer.
  std::optional<GatheringTile> gathers{};

  double cycles = 0;

  constexpr int rows() const { return pooled ? 2 : 1; }
  constexpr int row_boxes() const { return 3 - strips; }
  constexpr int slices() const { return (box.lines() + kSliceDepth - 1) / kSliceDepth; }
  constexpr int slab_line_bytes() const { return slab_cases * 2; }
  constexpr int columns(int slabs) const { return nvmatrix::round_up(slabs * slab_cases, kColumnStep); }

  // A stage is the boxes of weights, and then those of images: one for each strip if it slides, or else each slab.
  constexpr int weight_box_bytes() const { return slices() * kSliceDepth * kLineBytes; }
  constexpr int image_loads() const { return slides ? strips : strips * width; }
  constexpr Extent image_pixels() const { return slides ? Extent{rows(), width / rows() + box.taps.x - 1} : box.taps; }
  constexpr int image_lines() const { return static_cast<int>(image_pixels().area()) * box.channels; }
  constexpr int image_box_bytes() const { return nvmatrix::round_up(image_lines(), kSliceDepth) * slab_line_bytes(); }
  constexpr int loaded_bytes() const {
    return row_boxes() * box.lines() * kLineBytes + image_loads() * image_lines() * slab_line_bytes();
  }
  constexpr int stage_bytes() const {
    return nvmatrix::round_up(row_boxes() * weight_box_bytes() + image_loads() * image_box_bytes(), kSwizzleAlignment);
  }

  /// Where a warpgroup leaves its results. Pooled ones and their argmax each have half of it.
  constexpr int result_bytes() const { return columns(width) * kSliceRows * 2 / rows(); }
  constexpr int stages() const {
    return std::min(kMaxStages, (kBoxSpace - kRecordBytes - 2 * result_bytes()) / stage_bytes());
  }
};

std::ostream& operator<<(std::ostream& out, const FpropPlan& plan);

/// What the operands and the epilogue suit. Plans that merge rows follow those that do not, and those that gather come
/// last.
struct FpropFreedom {
  bool merges_rows = true;
  bool gathers = true;
  bool has_slabs_of_16 = true;
  Wrap wrap{};  // if it is set, a box has one row of taps, and no plan gathers
};

/// Never empty.
std::vector<FpropPlan> fprop_plans(const FpropProblem& problem, FpropFreedom freedom, int multiprocessors);

}  // namespace cudaconv::sm90
