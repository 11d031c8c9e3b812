// What the CPU's convolutions do with their operands before and after the products.
#pragma once

#include "cudaconv/cpu/row_sink.h"
#include "cudaconv/kernel/bias.h"
#include "nvmatrix/copy.h"

namespace cudaconv {

/// In float32 or float64. No padding lies between the rows, so a run of pixels is a run of values.
inline NVMatrix dense_real(Context& context, const NVMatrix& matrix) {
  const DType real = real_dtype(matrix.dtype());
  if (matrix.dtype() == real && matrix.stride() == matrix.cols()) return matrix.view();
  NVMatrix result = NVMatrix::dense(matrix.rows(), matrix.cols(), real);
  nvmatrix::copy(context, matrix, result);
  return result;
}

/// Stores some rows of one filter with their biases, and spoils the values.
template <class T>
void store_biased(const RowSink<T>& sink, const BiasRef<Real<T>>& biases, int filter, Index row, Index rows,
                  Real<T>* values) {
  if (!biases.is_per_output()) return sink.store_rows(row, rows, values, biases.get(filter, row));
  for (Index i = 0; i < rows; ++i) sink.store(row + i, values + i * sink.cols(), biases.get(filter, row + i));
}

/// Below this many products, waking the other threads costs more than it saves.
inline bool is_worth_sharing(const ConvShape& shape, Index cases) {
  constexpr double kLeastProducts = 2e5;
  return static_cast<double>(shape.output.size()) * static_cast<double>(shape.bank_rows() * cases) >= kLeastProducts;
}

}  // namespace cudaconv
