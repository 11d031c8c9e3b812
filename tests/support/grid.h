// Plain float64 matrices for references, and element-by-element comparison with them.
#pragma once

#include <vector>

#include "tests/support/devices.h"

namespace support {

struct Grid {
  Grid(Index row_count, Index col_count, double value = 0)
      : rows(row_count), cols(col_count), values(row_count * col_count, value) {}
  Grid(Index row_count, Index col_count, std::vector<double> elements)
      : rows(row_count), cols(col_count), values(std::move(elements)) {}

  double& operator()(Index row, Index col) { return values[row * cols + col]; }
  double operator()(Index row, Index col) const { return values[row * cols + col]; }

  Index rows, cols;
  std::vector<double> values;
};

/// Normal values that `dtype` holds exactly, different on each call and the same on each run of a test.
Grid random_grid(Index rows, Index cols, DType dtype);

/// A matrix of NaN, its padding included.
NVMatrix poisoned(Context& context, Index rows, Index cols, DType dtype);

/// The grid on the context's device, with NaN in the padding.
NVMatrix upload(Context& context, const Grid& grid, DType dtype);

Grid download(Context& context, const NVMatrix& matrix);

/// The largest relative error of rounding once to this type.
double unit_roundoff(DType dtype);

/// The right values of a result, and how far each may be off.
struct Expected {
  Expected(Index rows, Index cols) : values(rows, cols), magnitudes(rows, cols), terms(rows, cols) {}

  /// Adds a term to one of the sums.
  void add(Index row, Index col, double term);

  /// Each result is a sum in the maths type of `dtype`, rounded to `dtype`. `roundings` counts further roundings of
  /// its terms to `dtype`.
  double tolerance(Index row, Index col, DType dtype, int roundings) const;

  Grid values, magnitudes, terms;
};

testing::AssertionResult matches(Context& context, const NVMatrix& got, const Expected& want, int roundings = 0);

/// Each element within `tolerance`, relative to the larger of it and 1. A NaN matches only a NaN.
testing::AssertionResult matches(Context& context, const NVMatrix& got, const Grid& want, double tolerance = 0);

/// The message of the error that `action` throws.
template <class Error, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

#define EXPECT_ERROR(Error, statement, text) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, ::support::message_of<Error>([&] { statement; }))

}  // namespace support
