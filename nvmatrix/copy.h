// Copies between types, devices and shapes.
#pragma once

#include <vector>

#include "nvmatrix/nvmatrix.h"

namespace nvmatrix {

/// Converts the elements if the types differ: integers take values truncated and saturated. Either matrix may be on
/// the CPU while the context is on a GPU; then the copy is complete when the call returns. They must not overlap.
void copy(Context& context, const NVMatrix& from, const NVMatrix& to);

/// A new matrix on the context's device.
NVMatrix clone(Context& context, const NVMatrix& from, DType dtype);
inline NVMatrix clone(Context& context, const NVMatrix& from) { return clone(context, from, from.dtype()); }

/// to[c, r] = from[r, c], converted as by copy(). Both are on the context's device.
void transpose(Context& context, const NVMatrix& from, const NVMatrix& to);

/// The same elements in row-major order under another shape: a view if the matrix is dense, else a copy.
NVMatrix reshaped(Context& context, const NVMatrix& from, Index rows, Index cols);

/// Plain structs in host memory as one row of bytes, for copying them to a device.
template <class Struct>
NVMatrix bytes_of(const Struct* first, Index count = 1) {
  static_assert(std::is_trivially_copyable_v<Struct>);
  return NVMatrix::wrap(reinterpret_cast<const std::uint8_t*>(first), 1, count * Index{sizeof(Struct)});
}

/// The elements in row-major order.
template <class T>
std::vector<T> to_vector(Context& context, const NVMatrix& from) {
  std::vector<T> values(from.size());
  copy(context, from, NVMatrix::wrap(values.data(), from.rows(), from.cols()));
  return values;
}

}  // namespace nvmatrix
