// Elementwise maths. Operands have one floating-point type. An input may be the output itself, or a single row,
// column or element, which is then repeated. The functors run through kernel/map.h.
#pragma once

#include "nvmatrix/nvmatrix.h"

namespace nvmatrix {

enum class Unary : std::uint8_t { kAbs, kSquare, kSqrt, kExp, kLog, kTanh, kLogistic, kReciprocal };

/// Comparisons give 1 or 0. kMax and kMin let a NaN through.
enum class Binary : std::uint8_t { kAdd, kSubtract, kMultiply, kDivide, kPower, kMax, kMin, kGreater, kEqual };

/// Takes any element type.
void fill(Context& context, const NVMatrix& output, double value);

void apply(Context& context, Unary function, const NVMatrix& x, const NVMatrix& output);
void apply(Context& context, Binary function, const NVMatrix& x, const NVMatrix& y, const NVMatrix& output);

/// The scalar is not rounded to bfloat16 first.
void apply(Context& context, Binary function, const NVMatrix& x, double y, const NVMatrix& output);
void apply(Context& context, Binary function, double x, const NVMatrix& y, const NVMatrix& output);

/// output = scale * x + shift
void scale_shift(Context& context, const NVMatrix& x, double scale, double shift, const NVMatrix& output);

/// output = a * x + b * y
void add_scaled(Context& context, double a, const NVMatrix& x, double b, const NVMatrix& y, const NVMatrix& output);

}  // namespace nvmatrix
