// Where the tiles of an FpropPlan lie in the image being written.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm90/fprop_plan.h"

namespace cudaconv::sm90 {

class Strips {
 public:
  using Slab = PixelTiling::Slab;

  struct Strip {
    PixelTiling::Tile start;
    int slabs;  // the same for both strips of a tile
  };

  /// Tiles of one width. Where a row does not divide evenly the wide ones come first, so that the narrow ones fill
  /// the last wave.
  struct Run {
    int tiles = 0;
    int slabs = 0;
    int first_x = 0;
    nvmatrix::kernel::Divisor pieces;
  };

  Strips(const FpropProblem& problem, const FpropPlan& plan)
      : slabs_per_pixel_(checked_count(nvmatrix::ceil_div(problem.cases, plan.slab_cases))),
        flat_(problem.tiling(slabs_per_pixel_.value(), plan.strips * plan.width, goes_down(problem.shape))),
        along_rows_(plan.pieces > 0),
        goes_down_(goes_down(problem.shape)),
        shift_(plan.pooled ? 1 : 0),
        strips_(plan.strips),
        height_(std::max(problem.target().height / plan.rows(), 1)) {
    if (!along_rows_) {
      wide_ = {checked_count(flat_.tiles()), plan.width, 0, {}};
      return;
    }
    // A row is cut into pixels, or if it is pooled into windows.
    const int side = plan.rows();
    const int units = problem.target().width / side;
    const int widest = plan.width / side / side;
    const auto run = [&](int pieces, int width, int first) {
      const Index strips = Index{height_.value()} * pieces * slabs_per_pixel_.value();
      return Run{checked_count(nvmatrix::ceil_div(strips, strips_)), width * side * side, first * side,
                 Divisor(std::max(pieces, 1))};
    };
    const int narrow_pieces = widest * plan.pieces - units;
    wide_ = run(plan.pieces - narrow_pieces, widest, 0);
    narrow_ = run(narrow_pieces, widest - 1, (plan.pieces - narrow_pieces) * widest);
  }

  const Run& wide() const { return wide_; }
  const Run& narrow() const { return narrow_; }
  Index tiles() const { return Index{wide_.tiles} + narrow_.tiles; }

  NVMATRIX_HD Strip strip(int tile, int which) const {
    if (!along_rows_) {
      const PixelTiling::Tile start = flat_.tile(tile);
      return {{start.y, start.x, start.first_slab + which * wide_.slabs}, wide_.slabs};
    }
    const Run& run = tile < wide_.tiles ? wide_ : narrow_;
    const int within = tile < wide_.tiles ? tile : tile - wide_.tiles;
    const auto [outer, index] = slabs_per_pixel_.divide(within * strips_ + which);
    const auto [line, along] = (goes_down_ ? height_ : run.pieces).divide(outer);
    const int piece = goes_down_ ? line : along;
    const int y = !goes_down_ ? line : piece < run.pieces.value() ? along : height_.value();
    return {{y << shift_, run.first_x + (piece * run.slabs >> shift_), index}, run.slabs};
  }

  NVMATRIX_HD Slab slab(const Strip& strip, int i) const {
    const PixelTiling::Tile& start = strip.start;
    Slab slab = along_rows_ ? Slab{start.y + (i & shift_), start.x + (i >> shift_), start.first_slab,
                                   start.y >> shift_ < height_.value()}
                            : flat_.slab(start, i);
    slab.valid = slab.valid && i < strip.slabs;
    return slab;
  }

 private:
  using Divisor = nvmatrix::kernel::Divisor;

  Divisor slabs_per_pixel_;
  PixelTiling flat_;
  bool along_rows_, goes_down_;
  int shift_;  // 1 if pooled
  int strips_;
  Divisor height_;
  Run wide_, narrow_;
};

/// The tile that a block takes in a wave. Waves run to and fro, so that no block gets the costlier tiles of them all.
NVMATRIX_HD int tile_of(int block, int wave, int blocks) {
  return wave * blocks + (wave % 2 == 0 ? block : blocks - 1 - block);
}

}  // namespace cudaconv::sm90
