// A row-major matrix product, in the terms that both BLAS libraries take.
#pragma once

#include "nvmatrix/dtype.h"

namespace nvmatrix {

struct GemmOperand {
  const void* data;
  int stride;
  bool transposed;
};

/// c[m, n] = alpha * a[m, k] * b[k, n] + beta * c. With beta = 0, c is not read.
struct GemmProblem {
  int m, n, k;
  GemmOperand a, b;
  void* c;
  int c_stride;
  DType input_type, output_type;
  double alpha, beta;
};

/// Narrows a size to the 32 bits that BLAS takes, or throws.
int blas_int(Index size);

}  // namespace nvmatrix
