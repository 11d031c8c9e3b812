// Where an operation's result goes, and what happens to it on the way. This lets any operation absorb the ReLU
// that follows it, forward or backward.
#pragma once

#include "cudaconv/image.h"

namespace cudaconv {

struct Epilogue {
  bool accumulate = false;         // first add what the matrix holds
  bool rectify = false;            // then take max(0, value)
  const NVMatrix* gate = nullptr;  // then give 0 wherever this mask is not positive

  const NVMatrix* mask() const { return gate; }
};

struct Output {
  /// A bare matrix is overwritten.
  Output(const NVMatrix& target, Epilogue steps = {}) : matrix(target), epilogue(steps) {}  // NOLINT(*-explicit-*)

  const NVMatrix& matrix;
  Epilogue epilogue;
};

inline void require_output(const Context& context, const Output& output, const ImageShape& shape, const NVMatrix& like,
                           std::string_view role) {
  require_images(context, output.matrix, shape, like, role);
  if (output.epilogue.mask() != nullptr) require_images(context, *output.epilogue.mask(), shape, like, "the mask");
}

/// The shape to check a matrix against when its rows are not read as an image.
inline ImageShape flat_shape(const NVMatrix& matrix) {
  if (matrix.rows() > kMaxRows) throw OperandError(matrix, " has more than ", kMaxRows, " rows");
  return {static_cast<int>(matrix.rows()), 1, 1};
}

}  // namespace cudaconv
