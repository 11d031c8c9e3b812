// Element types, and the step from a run-time type to a template argument.
#pragma once

#include <cstdint>
#include <cstring>
#include <ostream>
#include <string_view>
#include <type_traits>

#include "nvmatrix/error.h"

#ifdef __CUDACC__
#define NVMATRIX_HD __host__ __device__ __forceinline__
#else
#define NVMATRIX_HD inline
#endif

namespace nvmatrix {

using Index = std::int64_t;

/// The integer types hold labels, indices and pixels: they can be copied and converted, not computed with.
enum class DType : std::uint8_t { kFloat32, kBFloat16, kFloat64, kInt32, kUInt8 };

template <class To, class From>
NVMATRIX_HD To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

/// The upper half of a float. Narrowing rounds to nearest, ties to even, and keeps NaN.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  NVMATRIX_HD explicit BFloat16(float value) {
    const auto word = bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fffU : (word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
  }
  NVMATRIX_HD explicit operator float() const { return bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// The type in which maths on T is done: bfloat16 is computed in float, and double is never narrowed.
template <class T>
using Real = std::conditional_t<std::is_same_v<std::remove_const_t<T>, BFloat16>, float, std::remove_const_t<T>>;

constexpr DType real_dtype(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }
constexpr bool is_floating(DType dtype) { return dtype != DType::kInt32 && dtype != DType::kUInt8; }

constexpr Index size_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat64: return 8;
    case DType::kBFloat16: return 2;
    case DType::kUInt8: return 1;
    default: return 4;
  }
}

std::string_view name_of(DType dtype);
DType parse_dtype(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<Plain, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<Plain, std::int32_t>) {
    return DType::kInt32;
  } else {
    static_assert(std::is_same_v<Plain, std::uint8_t>, "a matrix cannot hold this type");
    return DType::kUInt8;
  }
}

/// Calls `body.operator()<T>()` with the floating-point type that `dtype` names.
template <class Body>
void with_float_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::kFloat32: return body.template operator()<float>();
    case DType::kBFloat16: return body.template operator()<BFloat16>();
    case DType::kFloat64: return body.template operator()<double>();
    default: throw OperandError("cannot compute in ", dtype, "; convert to float32, bfloat16 or float64");
  }
}

template <class Int>
NVMATRIX_HD constexpr Int ceil_div(Int value, std::type_identity_t<Int> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
NVMATRIX_HD constexpr Int round_up(Int value, std::type_identity_t<Int> multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace nvmatrix
