// How the blocks of column_sweep.cuh share out the pooled images. A column is a strip of pixels for one line of cases.
//
// Columns are cut into pieces of a few rows, which the blocks take in turn for as long as each gets one. Neighbouring
// blocks then have neighbouring pieces, and find each other's loads in the cache. The pieces left over, and the columns
// of a short last line, are laid end to end and cut into equal shares, so that all blocks end together.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm90/boxes.h"
#include "nvmatrix/kernel/math.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv::sm90::sweep {

/// Some pooled rows of a column.
struct Piece {
  int first_case, first_column, first_row, end_row;
  int cases;  // a line of them, or the half or quarter that has any

  /// The line has the last cases of every strip; see Stem::tails(). Its rows count from the one above a strip.
  bool in_strips;
};

/// How a kernel takes the cases after the last whole line.
struct Tail {
  bool may_be_short = false;    // it has faster code for half and a quarter of a line
  int strip_rows = 0;           // if not 0, they are in strips
  bool with_row_above = false;  // which is then a piece of its own
};

class Pieces {
 public:
  Pieces(Extent pooled, int strip_width, Index cases, int most_blocks, Tail tail)
      : height_(pooled.y),
        strips_(nvmatrix::ceil_div(pooled.x, strip_width)),
        strip_width_(strip_width),
        in_strips_(tail.strip_rows > 0) {
    const Index last_cases = cases % kLineLength;
    const bool has_short_line = in_strips_ || (tail.may_be_short && last_cases > 0 && last_cases <= kLineLength / 2);
    const int lines = checked_count(nvmatrix::ceil_div(cases, kLineLength) - (has_short_line ? 1 : 0));
    lines_ = Divisor(std::max(lines, 1));
    first_short_case_ = lines * kLineLength;
    first_short_row_ = in_strips_ && !tail.with_row_above ? 1 : 0;
    short_height_ = Divisor(in_strips_ ? tail.strip_rows + 1 - first_short_row_ : pooled.y);
    short_cases_ = in_strips_ ? kLineLength : last_cases > kLineLength / 4 ? kLineLength / 2 : kLineLength / 4;
    short_row_time_ = Divisor(in_strips_ ? kRowTime : kShortRowTime);
    const Index columns = Index{lines} * strips_.value();
    const Index short_rows = has_short_line ? Index{strips_.value()} * short_height_.value() : 0;
    blocks_ = static_cast<int>(std::clamp<Index>(columns * pooled.y + short_rows, 1, most_blocks));
    const int rows = best_rows(columns);
    const Index pieces = columns * nvmatrix::ceil_div(pooled.y, rows);
    rows_ = Divisor(rows);
    end_of_turns_ = checked_count(pieces / blocks_ * blocks_ * rows);
    end_of_whole_lines_ = checked_count(pieces * rows);
    end_ = checked_count(end_of_whole_lines_ + short_rows);
    left_over_time_ = checked_count(pieces % blocks_ * rows * kRowTime);
    share_ = nvmatrix::ceil_div(checked_count(left_over_time_ + short_rows * short_row_time_.value()), blocks_);
  }

  int blocks() const { return blocks_; }

  template <class Visit>
  NVMATRIX_HD void for_each(int block, const Visit& visit) const {
    int place = in_turn_or_in_share(block * rows_.value(), block);
    // Unless a loop is counted, ptxas keeps nothing within it in uniform registers.
    NVMATRIX_KEEP_LOOP
    for (int i = 0; i < end_; ++i) {
      if (place >= start_of_share(block + 1)) break;
      if (const Piece piece = take(block, place); piece.first_row < piece.end_row) visit(piece);
    }
  }

 private:
  using Divisor = nvmatrix::kernel::Divisor;

  // Relative times, from an H100.
  static constexpr int kRowTime = 8;
  static constexpr int kShortRowTime = 4;  // a quarter of a line takes about as long as half of one
  static constexpr int kLoneRowTime = 9;   // where no neighbour loads the same images
  static constexpr int kStartTime = 6;     // of a piece

  int best_rows(Index columns) const {
    const auto time_of = [&](int rows) {
      const Index pieces = columns * nvmatrix::ceil_div(height_.value(), rows);
      return pieces * (kStartTime + Index{rows} * kRowTime) + pieces % blocks_ * rows * (kLoneRowTime - kRowTime);
    };
    int best = 1;
    for (int rows = 2; rows <= height_.value(); ++rows) {
      if (time_of(rows) <= time_of(best)) best = rows;
    }
    return best;
  }

  // Moves `place` on to the block's next piece. One that lies below the image has no rows.
  NVMATRIX_HD Piece take(int block, int& place) const {
    using nvmatrix::kernel::smaller;
    const bool is_short = place >= end_of_whole_lines_;
    Divisor length = rows_;
    if (is_short) length = short_height_;
    const auto [piece, row] = length.divide(is_short ? place - end_of_whole_lines_ : place);
    const auto [outer, line] = lines_.divide(piece);
    const auto [run, strip] = strips_.divide(is_short ? piece : outer);
    const int first_row = (is_short ? first_short_row_ : run * rows_.value()) + row;
    const bool in_strips = is_short && in_strips_;
    const int rows = smaller(in_strips && first_row == 0 ? 1 : length.value() - row, start_of_share(block + 1) - place);
    place = place < end_of_turns_ ? in_turn_or_in_share(place + blocks_ * rows, block) : place + rows;
    return {is_short ? first_short_case_ : line * kLineLength,
            strip * strip_width_,
            first_row,
            smaller(first_row + rows, height_.value()),
            is_short ? short_cases_ : kLineLength,
            in_strips};
  }

  NVMATRIX_HD int in_turn_or_in_share(int place, int block) const {
    return place < end_of_turns_ ? place : start_of_share(block);
  }

  NVMATRIX_HD int start_of_share(int block) const {
    const int time = block * share_;
    if (time < left_over_time_) return end_of_turns_ + time / kRowTime;
    return nvmatrix::kernel::smaller(end_of_whole_lines_ + short_row_time_.divide(time - left_over_time_).quotient,
                                     end_);
  }

  Divisor height_, strips_, lines_, rows_, short_height_, short_row_time_;
  int strip_width_, first_short_case_, first_short_row_, short_cases_, blocks_;
  bool in_strips_;

  // Places, which count the rows of all pieces, and then those of the short columns.
  int end_of_turns_, end_of_whole_lines_, end_;

  int left_over_time_, share_;
};

}  // namespace cudaconv::sm90::sweep
