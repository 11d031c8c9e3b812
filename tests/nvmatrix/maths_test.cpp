#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "nvmatrix/elementwise.h"
#include "nvmatrix/gemm.h"
#include "nvmatrix/kernel/philox.h"
#include "nvmatrix/random.h"
#include "nvmatrix/reduce.h"
#include "tests/support/grid.h"

namespace nvmatrix {
namespace {

using namespace support;

class Maths : public OnTarget {
 protected:
  NVMatrix matrix(const Grid& grid) { return upload(context(), grid, dtype()); }
  NVMatrix blank(Index rows, Index cols, DType type = dtype()) { return poisoned(context(), rows, cols, type); }
  static double few_roundings() { return (dtype() == DType::kBFloat16 ? 1 : 8) * unit_roundoff(dtype()); }
};
RUN_ON(Maths, kEveryTypeOnEveryDevice);

TEST_P(Maths, UnaryFunctionsHaveKnownValues) {
  const std::vector<std::pair<Unary, double>> at_two = {{Unary::kAbs, 2},
                                                        {Unary::kSquare, 4},
                                                        {Unary::kSqrt, 1.4142135623730951},
                                                        {Unary::kExp, 7.38905609893065},
                                                        {Unary::kLog, 0.6931471805599453},
                                                        {Unary::kTanh, 0.9640275800758169},
                                                        {Unary::kLogistic, 0.8807970779778823},
                                                        {Unary::kReciprocal, 0.5}};
  for (const auto& [function, value] : at_two) {
    const NVMatrix result = blank(3, 11);
    apply(context(), function, matrix(Grid(3, 11, function == Unary::kAbs ? -2.0 : 2.0)), result);
    EXPECT_TRUE(matches(context(), result, Grid(3, 11, value), few_roundings())) << static_cast<int>(function);
  }
}

TEST_P(Maths, BinaryFunctionsHaveKnownValuesWithMatricesAndScalars) {
  const std::vector<std::pair<Binary, double>> of_three_and_two = {
      {Binary::kAdd, 5}, {Binary::kSubtract, 1}, {Binary::kMultiply, 6}, {Binary::kDivide, 1.5}, {Binary::kPower, 9},
      {Binary::kMax, 3}, {Binary::kMin, 2},      {Binary::kGreater, 1},  {Binary::kEqual, 0}};
  const NVMatrix three = matrix(Grid(2, 9, 3.0));
  const NVMatrix two = matrix(Grid(2, 9, 2.0));
  for (const auto& [function, value] : of_three_and_two) {
    const NVMatrix result = blank(6, 9);
    apply(context(), function, three, two, result.slice_rows(0, 2));
    apply(context(), function, three, 2.0, result.slice_rows(2, 4));
    apply(context(), function, 3.0, two, result.slice_rows(4, 6));
    EXPECT_TRUE(matches(context(), result, Grid(6, 9, value), few_roundings())) << static_cast<int>(function);
  }
}

TEST_P(Maths, BroadcastsARowAgainstAColumn) {
  const NVMatrix result = blank(2, 3);
  add_scaled(context(), 1, matrix({1, 3, {1, 2, 3}}), 10, matrix({2, 1, {1, 2}}), result);
  EXPECT_TRUE(matches(context(), result, {2, 3, {11, 12, 13, 21, 22, 23}}));
  EXPECT_ERROR(OperandError, apply(context(), Unary::kAbs, blank(2, 2), result), "must be 2x3");
}

TEST_P(Maths, SumsRowsColumnsAndRunsWithoutThePadding) {
  for (const auto& [rows, cols, runs] :
       {std::array{6, 1, 6}, {12, 33, 3}, {3000, 31, 2}, {2, 70001, 2}, {700, 129, 1}}) {
    const Grid grid = random_grid(rows, cols, dtype());
    Expected of_runs(runs, 1);
    Expected of_cols(1, cols);
    for (Index i = 0; i < std::ssize(grid.values); ++i) {
      of_runs.add(i / cols / (rows / runs), 0, grid.values[i]);
      of_cols.add(0, i % cols, grid.values[i] * grid.values[i]);
    }
    const NVMatrix run_sums = blank(runs, 1, real_dtype(dtype()));
    const NVMatrix col_sums = blank(1, cols, real_dtype(dtype()));
    reduce_rows(context(), Reduction::kSum, matrix(grid), run_sums);
    reduce_cols(context(), Reduction::kSumSquares, matrix(grid), col_sums);
    EXPECT_TRUE(matches(context(), run_sums, of_runs)) << rows << 'x' << cols;
    EXPECT_TRUE(matches(context(), col_sums, of_cols)) << rows << 'x' << cols;
    EXPECT_EQ(reduce_all(context(), Reduction::kMax, matrix(grid)), std::ranges::max(grid.values));
    EXPECT_EQ(reduce_all(context(), Reduction::kMin, matrix(grid)), std::ranges::min(grid.values));
  }
}

TEST_P(Maths, ReductionsAccumulateTakeViewsAndShowNan) {
  const NVMatrix totals = matrix({1, 2, {10, 20}});
  reduce_rows(context(), Reduction::kSumAbs, matrix({2, 3, {9, -1, 2, 9, 3, -4}}).slice_cols(1, 3), totals, true);
  EXPECT_TRUE(matches(context(), totals, {1, 2, {13, 27}}));
  EXPECT_TRUE(std::isnan(reduce_all(context(), Reduction::kMax, matrix({1, 3, {1, std::nan(""), 2}}))));
}

TEST_P(Maths, ArgmaxTakesTheFirstOfEqualValues) {
  Grid grid(3, 700, -HUGE_VAL);
  grid(0, 650) = grid(0, 300) = grid(1, 300) = 5;
  grid(1, 699) = 6;
  const NVMatrix of_rows(3, 1, DType::kInt32, device());
  const NVMatrix of_cols(1, 700, DType::kInt32, device());
  argmax_rows(context(), matrix(grid), of_rows);
  argmax_cols(context(), matrix(grid), of_cols);
  Grid want(1, 700);
  want(0, 699) = 1;
  EXPECT_TRUE(matches(context(), of_rows, {3, 1, {300, 699, 0}}));
  EXPECT_TRUE(matches(context(), of_cols, want));
}

TEST_P(Maths, MultipliesInEveryOrientation) {
  constexpr Index kM = 131, kN = 33, kK = 17;
  for (int variant = 0; variant < 8; ++variant) {
    const GemmOptions options{.transpose_a = (variant & 1) != 0,
                              .transpose_b = (variant & 2) != 0,
                              .alpha = 0.5,
                              .beta = variant >= 4 ? 2.0 : 0.0};
    const Grid a = options.transpose_a ? random_grid(kK, kM, dtype()) : random_grid(kM, kK, dtype());
    const Grid b = options.transpose_b ? random_grid(kN, kK, dtype()) : random_grid(kK, kN, dtype());
    const Grid c = random_grid(kM, kN, dtype());
    Expected want(kM, kN);
    for (Index i = 0; i < kM; ++i) {
      for (Index j = 0; j < kN; ++j) {
        want.add(i, j, options.beta * c(i, j));
        for (Index k = 0; k < kK; ++k)
          want.add(i, j, 0.5 * (options.transpose_a ? a(k, i) : a(i, k)) * (options.transpose_b ? b(j, k) : b(k, j)));
      }
    }
    for (const DType type : {dtype(), real_dtype(dtype())}) {
      const NVMatrix product = options.beta == 0 ? blank(kM, kN, type) : upload(context(), c, type);
      gemm(context(), matrix(a), matrix(b), product, options);
      EXPECT_TRUE(matches(context(), product, want)) << "variant " << variant << " into " << type;
    }
  }
  EXPECT_ERROR(OperandError, gemm(context(), blank(2, 3), blank(4, 5), blank(2, 5)), "right factor must be 3x5");
}

TEST_P(Maths, RandomFillsHaveTheirMomentsAndDependOnlyOnTheKey) {
  const NVMatrix values = blank(300, 333);
  const double count = 300 * 333;
  fill_uniform(context(), values, {.seed = 1}, 2, 4);
  EXPECT_NEAR(reduce_all(context(), Reduction::kSum, values) / count, 3, 0.01);
  EXPECT_GE(reduce_all(context(), Reduction::kMin, values), 2);
  EXPECT_LE(reduce_all(context(), Reduction::kMax, values), 4);

  fill_normal(context(), values, {.seed = 1, .stream = 7}, 0, 2);
  EXPECT_NEAR(reduce_all(context(), Reduction::kSum, values) / count, 0, 0.03);
  EXPECT_NEAR(reduce_all(context(), Reduction::kSumSquares, values) / count, 4, 0.08);

  Context host(Device::cpu());
  const NVMatrix corner(5, 7, dtype());
  fill_normal(host, corner, {.seed = 1, .stream = 7}, 0, 2);
  EXPECT_TRUE(matches(context(), values.slice(0, 5, 0, 7), download(host, corner), 1e-14));
  fill_normal(host, corner, {.seed = 1, .stream = 8}, 0, 2);
  EXPECT_FALSE(matches(context(), values.slice(0, 5, 0, 7), download(host, corner), 0.1));
}

// Known answers published with the generator, in Random123's kat_vectors.
TEST(Philox, GivesThePublishedAnswers) {
  using Words = std::array<std::uint32_t, 4>;
  const auto words = [](std::uint64_t key, kernel::RandomWords counter) {
    return bit_cast<Words>(kernel::philox(key, counter));
  };
  EXPECT_EQ(words(0, {}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(0x299f31d0a4093822, {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

}  // namespace
}  // namespace nvmatrix
