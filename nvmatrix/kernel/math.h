// Scalar helpers for float and double, on the CPU and the GPU.
#pragma once

#include <cmath>

#include "nvmatrix/dtype.h"

namespace nvmatrix::kernel {

template <class R>
NVMATRIX_HD bool is_nan(R value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// Unlike fmax and fmin, these let a NaN through, so that it is seen.
template <class R>
NVMATRIX_HD R larger(R a, R b) {
  return a > b || is_nan(a) ? a : b;
}

template <class R>
NVMATRIX_HD R smaller(R a, R b) {
  return a < b || is_nan(a) ? a : b;
}

template <class R>
NVMATRIX_HD R rectify(R value) {
  return value <= 0 ? R{0} : value;
}

/// base ^ exponent for base > 0, through the GPU's special function unit in float.
template <class R>
NVMATRIX_HD R positive_pow(R base, R exponent) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<R, float>) return __powf(base, exponent);
#else
  // Nearly every normalisation layer has this power, and roots are several times cheaper.
  if (exponent == R{-0.75}) return 1 / (std::sqrt(base) * std::sqrt(std::sqrt(base)));
#endif
  return std::pow(base, exponent);
}

struct Plus {
  template <class R>
  NVMATRIX_HD R operator()(R a, R b) const {
    return a + b;
  }
};

struct Larger {
  template <class R>
  NVMATRIX_HD R operator()(R a, R b) const {
    return larger(a, b);
  }
};

}  // namespace nvmatrix::kernel
