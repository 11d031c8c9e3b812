// Carries, beside a right value, how far a computation of it in a narrower type may be off.
#pragma once

#include <cmath>

#include "tests/support/grid.h"

namespace support {

/// Each operation passes on its operands' errors, to first order, and adds a rounding.
struct Inexact {
  double value = 0;
  double error = 0;
  double unit = 0;  // of a rounding

  /// Maths in the real type of `dtype`. The reference's own roundings count too.
  static Inexact exactly(double value, DType dtype) {
    return {value, 0, unit_roundoff(real_dtype(dtype)) + unit_roundoff(DType::kFloat64)};
  }

  Inexact rounded(double result, double carried) const { return {result, carried + unit * std::abs(result), unit}; }

  Inexact operator+(const Inexact& b) const { return rounded(value + b.value, error + b.error); }
  Inexact operator-(const Inexact& b) const { return rounded(value - b.value, error + b.error); }
  Inexact operator*(const Inexact& b) const {
    return rounded(value * b.value, error * std::abs(b.value) + b.error * std::abs(value));
  }
  Inexact operator/(const Inexact& b) const {
    return rounded(value / b.value, (error + b.error * std::abs(value / b.value)) / std::abs(b.value));
  }
  Inexact root() const { return rounded(std::sqrt(value), error / (2 * std::sqrt(value))); }
};

/// Right values, and how far each may be off before it is stored.
struct InexactGrid {
  InexactGrid(Index rows, Index cols) : values(rows, cols), errors(rows, cols) {}

  void set(Index index, const Inexact& element) {
    values.values[index] = element.value;
    errors.values[index] = element.error;
  }

  Grid values, errors;
};

/// It allows one more rounding, to the type of `got`.
testing::AssertionResult matches(Context& context, const NVMatrix& got, const InexactGrid& want);

}  // namespace support
