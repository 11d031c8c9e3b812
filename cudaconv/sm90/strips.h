// Where the tiles of an FpropPlan lie in the image being written.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm90/fprop_plan.h"
#include "nvmatrix/kernel/math.h"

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
    nvmatrix::kernel::Divisor pieces, sweep_strips;
  };

  /// If `sweep_cases` is not 0, strips along rows cover the image for that many cases before they take the next.
  Strips(const FpropProblem& problem, const FpropPlan& plan, int sweep_cases = 0)
      : flat_(problem.tiling(nvmatrix::ceil_div(problem.cases, plan.slab_cases), plan.strips * plan.width,
                             goes_down(problem.shape))),
        along_rows_(plan.pieces > 0),
        goes_down_(sweep_cases == 0 && goes_down(problem.shape)),
        shift_(plan.pooled ? 1 : 0),
        strips_(plan.strips),
        height_(std::max(problem.target().height / plan.rows(), 1)) {
    if (!along_rows_) {
      wide_ = {checked_count(flat_.tiles()), plan.width, 0, {}, {}};
      return;
    }
    const int slabs = checked_count(nvmatrix::ceil_div(problem.cases, plan.slab_cases));
    sweep_slabs_ = Divisor(sweep_cases > 0 ? sweep_cases / plan.slab_cases : slabs);
    last_sweep_ = (slabs - 1) / sweep_slabs_.value();
    last_slabs_ = Divisor(slabs - last_sweep_ * sweep_slabs_.value());
    // A row is cut into pixels, or if it is pooled into windows.
    const int side = plan.rows();
    const int units = problem.target().width / side;
    const int widest = plan.width / side / side;
    const auto run = [&](int pieces, int width, int first) {
      const Index per_slab = Index{height_.value()} * pieces;
      return Run{checked_count(nvmatrix::ceil_div(per_slab * slabs, strips_)), width * side * side, first * side,
                 Divisor(std::max(pieces, 1)), Divisor(std::max(checked_count(per_slab * sweep_slabs_.value()), 1))};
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
    const int number = within * strips_ + which;
    const int sweep = nvmatrix::kernel::smaller(run.sweep_strips.divide(number).quotient, last_sweep_);
    const auto [outer, slab] =
        (sweep == last_sweep_ ? last_slabs_ : sweep_slabs_).divide(number - sweep * run.sweep_strips.value());
    const int index = sweep * sweep_slabs_.value() + slab;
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

  PixelTiling flat_;
  bool along_rows_, goes_down_;
  int shift_;  // 1 if pooled
  int strips_;
  Divisor height_;
  Divisor sweep_slabs_, last_slabs_;  // of each pixel, in a sweep and in the last
  int last_sweep_ = 0;
  Run wide_, narrow_;
};

/// The tile that a block takes in a wave. Waves run to and fro, so that no block gets the costlier tiles of them all.
NVMATRIX_HD int tile_of(int block, int wave, int blocks) {
  return wave * blocks + (wave % 2 == 0 ? block : blocks - 1 - block);
}

}  // namespace cudaconv::sm90
