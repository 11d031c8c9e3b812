#include "nvmatrix/dtype.h"

#include <array>

namespace nvmatrix {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"float32", "bfloat16", "float64", "int32", "uint8"};

}  // namespace

std::string_view name_of(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (kNames.at(i) == name) return static_cast<DType>(i);
  }
  throw OperandError("unknown element type '", name, "'; use float32, bfloat16, float64, int32 or uint8");
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace nvmatrix
