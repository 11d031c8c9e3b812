// Reductions, in an order that is the same on every run. Row padding never enters one, and a NaN always shows.
#pragma once

#include "nvmatrix/nvmatrix.h"

namespace nvmatrix {

enum class Reduction : std::uint8_t { kSum, kSumAbs, kSumSquares, kMax, kMin };

/// Cuts the rows into output.size() equal runs and reduces each to one element: one a row, one for the whole matrix,
/// or one a channel of an image. `output` is a row or a column of any floating-point type.
/// With `accumulate`, the result is combined with what `output` holds.
void reduce_rows(Context& context, Reduction reduction, const NVMatrix& x, const NVMatrix& output,
                 bool accumulate = false);

/// Reduces each column to one element of the row `output`.
void reduce_cols(Context& context, Reduction reduction, const NVMatrix& x, const NVMatrix& output);

/// Reduces the whole matrix, and waits for the result.
double reduce_all(Context& context, Reduction reduction, const NVMatrix& x);

/// The place of the first maximum, or first NaN, of each row (into an int32 column) or column (an int32 row).
void argmax_rows(Context& context, const NVMatrix& x, const NVMatrix& output);
void argmax_cols(Context& context, const NVMatrix& x, const NVMatrix& output);

}  // namespace nvmatrix
