// Where the tiles of an FpropPlan lie in the image being written.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm90/fprop_plan.h"
#include "nvmatrix/kernel/math.h"

namespace cudaconv::sm90 {

/// An order for the slabs of several places: a sweep takes a few slabs of each place in turn, and the next sweep the
/// next few.
class Sweeps {
 public:
  struct Slab {
    int place;  // past the end, it is past the last
    int index;
  };

  Sweeps() = default;
  Sweeps(Index places, int slabs, int in_a_sweep)
      : last_((slabs - 1) / in_a_sweep),
        length_(std::max(checked_count(places * in_a_sweep), 1)),
        slabs_(in_a_sweep),
        last_slabs_(slabs - last_ * in_a_sweep) {}

  NVMATRIX_HD Slab operator[](int number) const {
    const int sweep = nvmatrix::kernel::smaller(length_.divide(number).quotient, last_);
    const auto [place, slab] = (sweep == last_ ? last_slabs_ : slabs_).divide(number - sweep * length_.value());
    return {place, sweep * slabs_.value() + slab};
  }

 private:
  int last_ = 0;
  nvmatrix::kernel::Divisor length_, slabs_, last_slabs_;
};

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
    Sweeps sweeps;
  };

  /// If `sweep_cases` is not 0, the tiles cover the image for that many cases before they take the next.
  Strips(const FpropProblem& problem, const FpropPlan& plan, int sweep_cases = 0)
      : along_rows_(plan.pieces > 0),
        goes_down_(sweep_cases == 0 && goes_down(problem.shape)),
        flat_(problem.tiling(nvmatrix::ceil_div(problem.cases, plan.slab_cases), plan.strips * plan.width, goes_down_)),
        shift_(plan.pooled ? 1 : 0),
        strips_(plan.strips),
        height_(std::max(problem.target().height / plan.rows(), 1)) {
    const int slabs = checked_count(nvmatrix::ceil_div(problem.cases, plan.slab_cases));
    const int in_a_sweep = sweep_cases > 0 ? sweep_cases / plan.slab_cases : slabs;
    if (!along_rows_) {
      wide_ = {checked_count(flat_.tiles()), plan.width, 0, {}, Sweeps(flat_.class_pixels(), slabs, in_a_sweep)};
      return;
    }
    // A row is cut into pixels, or if it is pooled into windows.
    const int side = plan.rows();
    const int units = problem.target().width / side;
    const int widest = plan.width / side / side;
    const auto run = [&](int pieces, int width, int first) {
      const Index per_slab = Index{height_.value()} * pieces;
      return Run{checked_count(nvmatrix::ceil_div(per_slab * slabs, strips_)), width * side * side, first * side,
                 Divisor(std::max(pieces, 1)), Sweeps(per_slab, slabs, in_a_sweep)};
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
    const auto [outer, index] = run.sweeps[within * strips_ + which];
    const auto [line, along] = (goes_down_ ? height_ : run.pieces).divide(outer);
    const int piece = goes_down_ ? line : along;
    const int y = !goes_down_ ? line : piece < run.pieces.value() ? along : height_.value();
    return {{y << shift_, run.first_x + (piece * run.slabs >> shift_), index}, run.slabs};
  }

  NVMATRIX_HD Slab slab(const Strip& strip, int i) const {
    const PixelTiling::Tile& start = strip.start;
    Slab slab{start.y + (i & shift_), start.x + (i >> shift_), start.first_slab, start.y >> shift_ < height_.value()};
    if (!along_rows_) {
      const auto [pixel, index] = wide_.sweeps[start.first_slab + i];
      slab = flat_.slab_at(start, pixel, index);
    }
    slab.valid = slab.valid && i < strip.slabs;
    return slab;
  }

 private:
  using Divisor = nvmatrix::kernel::Divisor;

  bool along_rows_, goes_down_;
  PixelTiling flat_;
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
