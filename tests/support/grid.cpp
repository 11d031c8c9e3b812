#include "tests/support/grid.h"

#include <cmath>
#include <random>

#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "tests/support/inexact.h"

namespace support {
namespace {

std::mt19937& generator() {
  static std::mt19937 engine;  // NOLINT(*-random-generator-seed)
  static const testing::TestInfo* seeded_for = nullptr;
  if (const auto* test = testing::UnitTest::GetInstance()->current_test_info(); test != seeded_for) {
    engine.seed();  // NOLINT(*-random-generator-seed)
    seeded_for = test;
  }
  return engine;
}

template <class Tolerance>
testing::AssertionResult compare(const Grid& got, const Grid& want, const Tolerance& tolerance) {
  if (got.rows != want.rows || got.cols != want.cols) {
    return testing::AssertionFailure() << got.rows << 'x' << got.cols << " for " << want.rows << 'x' << want.cols;
  }
  Index wrong = 0;
  std::string first;
  for (Index row = 0; row < got.rows; ++row) {
    for (Index col = 0; col < got.cols; ++col) {
      const double value = got(row, col);
      const double right = want(row, col);
      if (value == right || (std::isnan(value) && std::isnan(right)) || std::abs(value - right) <= tolerance(row, col))
        continue;
      if (wrong++ == 0)
        first = nvmatrix::concat('[', row, ", ", col, "] is ", value, ", not ", right, " within ", tolerance(row, col));
    }
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of " << got.values.size() << " elements are wrong; " << first;
}

}  // namespace

Grid random_grid(Index rows, Index cols, DType dtype) {
  Grid grid(rows, cols);
  std::normal_distribution<double> normal;
  for (double& value : grid.values) {
    value = normal(generator());
    if (dtype != DType::kFloat64) value = static_cast<float>(value);
    if (dtype == DType::kBFloat16) value = static_cast<float>(nvmatrix::BFloat16(static_cast<float>(value)));
  }
  return grid;
}

NVMatrix poisoned(Context& context, Index rows, Index cols, DType dtype) {
  NVMatrix matrix(rows, cols, dtype, context.device());
  nvmatrix::fill(context,
                 NVMatrix::wrap(matrix.bytes(), rows, matrix.stride(), matrix.stride(), dtype, matrix.device()),
                 std::nan(""));
  return matrix;
}

NVMatrix upload(Context& context, const Grid& grid, DType dtype) {
  NVMatrix matrix = poisoned(context, grid.rows, grid.cols, dtype);
  nvmatrix::copy(context, NVMatrix::wrap(grid.values.data(), grid.rows, grid.cols), matrix);
  return matrix;
}

Grid download(Context& context, const NVMatrix& matrix) {
  return {matrix.rows(), matrix.cols(), nvmatrix::to_vector<double>(context, matrix)};
}

double unit_roundoff(DType dtype) {
  if (dtype == DType::kFloat64) return 0x1p-53;
  return dtype == DType::kBFloat16 ? 0x1p-8 : 0x1p-24;
}

void Expected::add(Index row, Index col, double term) {
  values(row, col) += term;
  magnitudes(row, col) += std::abs(term);
  terms(row, col) += 1;
}

double Expected::tolerance(Index row, Index col, DType dtype, int roundings) const {
  // Errors of a sum grow as the root of its length. The factor covers tensor cores, which truncate as they add.
  const double summing = 4 * (1 + std::sqrt(terms(row, col))) * unit_roundoff(real_dtype(dtype));
  return unit_roundoff(dtype) * std::abs(values(row, col)) +
         (summing + roundings * unit_roundoff(dtype)) * magnitudes(row, col);
}

testing::AssertionResult matches(Context& context, const NVMatrix& got, const Expected& want, int roundings) {
  return compare(download(context, got), want.values,
                 [&](Index row, Index col) { return want.tolerance(row, col, got.dtype(), roundings); });
}

testing::AssertionResult matches(Context& context, const NVMatrix& got, const InexactGrid& want) {
  return compare(download(context, got), want.values, [&](Index row, Index col) {
    const double error = want.errors(row, col);
    return error + unit_roundoff(got.dtype()) * (std::abs(want.values(row, col)) + error);
  });
}

testing::AssertionResult matches(Context& context, const NVMatrix& got, const Grid& want, double tolerance) {
  return compare(download(context, got), want, [&](Index row, Index col) {
    return std::isfinite(want(row, col)) ? tolerance * std::max(1.0, std::abs(want(row, col))) : 0;
  });
}

}  // namespace support
