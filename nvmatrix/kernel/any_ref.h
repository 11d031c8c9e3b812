// Element access for kernels that learn their operand's type only at run time.
#pragma once

#include "nvmatrix/nvmatrix.h"

namespace nvmatrix::kernel {

struct AnyRef {
  void* data = nullptr;
  Index stride = 0;
  DType dtype = DType::kFloat32;

  static AnyRef of(const NVMatrix& matrix) { return {matrix.bytes(), matrix.stride(), matrix.dtype()}; }

  template <class Value>
  NVMATRIX_HD Value get(Index row, Index col) const {
    const Index i = row * stride + col;
    switch (dtype) {
      case DType::kFloat32: return static_cast<Value>(static_cast<const float*>(data)[i]);
      case DType::kBFloat16: return static_cast<Value>(static_cast<float>(static_cast<const BFloat16*>(data)[i]));
      case DType::kFloat64: return static_cast<Value>(static_cast<const double*>(data)[i]);
      case DType::kInt32: return static_cast<Value>(static_cast<const std::int32_t*>(data)[i]);
      default: return static_cast<Value>(static_cast<const std::uint8_t*>(data)[i]);
    }
  }

  /// Integers take the value truncated and saturated, and 0 for NaN.
  NVMATRIX_HD void set(Index row, Index col, double value) const {
    const Index i = row * stride + col;
    switch (dtype) {
      case DType::kFloat32: static_cast<float*>(data)[i] = static_cast<float>(value); break;
      case DType::kBFloat16: static_cast<BFloat16*>(data)[i] = BFloat16(static_cast<float>(value)); break;
      case DType::kFloat64: static_cast<double*>(data)[i] = value; break;
      case DType::kInt32:
        static_cast<std::int32_t*>(data)[i] = static_cast<std::int32_t>(saturate(value, INT32_MIN, INT32_MAX));
        break;
      default: static_cast<std::uint8_t*>(data)[i] = static_cast<std::uint8_t>(saturate(value, 0, UINT8_MAX));
    }
  }

 private:
  static NVMATRIX_HD double saturate(double value, double low, double high) {
    if (value >= low) return value <= high ? value : high;
    return value < low ? low : 0;
  }
};

}  // namespace nvmatrix::kernel
