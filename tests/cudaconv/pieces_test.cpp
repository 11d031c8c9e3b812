#include "cudaconv/sm90/pieces.h"

#include <gtest/gtest.h>

namespace cudaconv::sm90::sweep {
namespace {

using nvmatrix::ceil_div;

std::vector<Piece> pieces_of(const Pieces& pieces, int block) {
  std::vector<Piece> all;
  pieces.for_each(block, [&](const Piece& piece) { all.push_back(piece); });
  return all;
}

void check_cover(Extent pooled, int strip_width, int cases, int most_blocks, bool takes_short_lines) {
  SCOPED_TRACE(
      nvmatrix::concat(pooled, " in strips of ", strip_width, ", ", cases, " cases, ", most_blocks, " blocks"));
  const Pieces pieces(pooled, strip_width, cases, most_blocks, {takes_short_lines});
  ASSERT_LE(pieces.blocks(), most_blocks);
  const int strips = ceil_div(pooled.x, strip_width);
  std::vector<int> covered(Index{ceil_div(cases, kLineLength)} * strips * pooled.y);
  for (int block = 0; block < pieces.blocks(); ++block) {
    for (const Piece& piece : pieces_of(pieces, block)) {
      ASSERT_LT(piece.first_row, piece.end_row);
      ASSERT_LE(piece.end_row, pooled.y);
      ASSERT_GE(piece.cases, takes_short_lines ? std::min(kLineLength, cases - piece.first_case) : kLineLength);
      const int column = piece.first_case / kLineLength * strips + piece.first_column / strip_width;
      for (int y = piece.first_row; y < piece.end_row; ++y) ++covered.at(Index{column} * pooled.y + y);
    }
  }
  EXPECT_EQ(covered, std::vector(covered.size(), 1));
}

TEST(StemPieces, CoverEachRowOfEachColumnOnce) {
  for (const Extent pooled : {Extent{1, 1}, {5, 3}, {11, 23}, {56, 56}, {97, 7}}) {
    for (const int cases : {1, 17, 33, 64, 80, 96, 200, 385}) {
      for (const int blocks : {1, 7, 66, 132}) {
        check_cover(pooled, 1, cases, blocks, false);
        for (const int strip_width : {1, 2}) check_cover(pooled, strip_width, cases, blocks, true);
      }
    }
  }
}

TEST(StemPieces, ATailInStripsIsOneShortColumnOfWholeLines) {
  for (const bool with_row_above : {false, true}) {
    for (const int cases : {8, 200}) {
      const Pieces pieces({56, 5}, 1, cases, 13, {true, 8, with_row_above});
      std::vector<int> covered(9);
      for (int block = 0; block < pieces.blocks(); ++block) {
        for (const Piece& piece : pieces_of(pieces, block)) {
          ASSERT_EQ(piece.in_strips, piece.first_case == cases - 8);
          ASSERT_EQ(piece.cases, kLineLength);
          ASSERT_TRUE(!piece.in_strips || piece.first_row > 0 || piece.end_row == 1);
          for (int y = piece.first_row; piece.in_strips && y < piece.end_row; ++y) ++covered.at(y);
        }
      }
      EXPECT_EQ(covered, (std::vector{with_row_above ? 5 : 0, 5, 5, 5, 5, 5, 5, 5, 5}));
    }
  }
}

TEST(StemPieces, NoBlockHasOverOneRowMoreThanAnEqualShare) {
  for (const int cases : {32, 64, 192, 256}) {
    const Pieces pieces({56, 56}, 1, cases, 132, {true});
    for (int block = 0; block < pieces.blocks(); ++block) {
      int rows = 0;
      for (const Piece& piece : pieces_of(pieces, block)) rows += piece.end_row - piece.first_row;
      EXPECT_LE(rows, ceil_div(56 * 56 * ceil_div(cases, kLineLength), 132) + 1) << cases;
    }
  }
}

}  // namespace
}  // namespace cudaconv::sm90::sweep
