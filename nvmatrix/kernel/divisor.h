// Division by a number that the host knows, as a multiplication and a shift: a GPU has no integer divider.
#pragma once

#include <bit>

#include "nvmatrix/dtype.h"

namespace nvmatrix::kernel {

class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  Divisor() = default;

  /// `value` is at least 1.
  explicit Divisor(int value)
      : value_(value),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(value - 1)))),
        multiplier_(static_cast<std::uint32_t>(((std::uint64_t{1} << shift_) + value - 1) / value)) {}

  NVMATRIX_HD int value() const { return value_; }

  /// Exact for every dividend from 0 to 2^31 - 1.
  NVMATRIX_HD Result divide(int dividend) const {
    const auto quotient = static_cast<int>(std::uint64_t{static_cast<std::uint32_t>(dividend)} * multiplier_ >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  int shift_ = 31;
  std::uint32_t multiplier_ = 1U << 31;
};

}  // namespace nvmatrix::kernel
