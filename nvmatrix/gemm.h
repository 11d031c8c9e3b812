// Matrix products: cuBLAS on the GPU, a BLAS on the CPU.
#pragma once

#include "nvmatrix/nvmatrix.h"

namespace nvmatrix {

struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;  // with 0, what c held is ignored, NaN included
};

/// c = alpha * a * b + beta * c. a and b have one type; c has it too, or is float32 where they are bfloat16.
/// Sums are float32 or float64, never TF32. c must not overlap a or b.
void gemm(Context& context, const NVMatrix& a, const NVMatrix& b, const NVMatrix& c, const GemmOptions& options = {});

}  // namespace nvmatrix
