#include "nvmatrix/gemm.h"

#include <limits>

#include "nvmatrix/copy.h"
#include "nvmatrix/cpu/blas.h"
#include "nvmatrix/cpu/parallel.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/gpu.h"

namespace nvmatrix {
namespace {

constexpr Index kRowsPerTask = 128;

GemmProblem describe(const NVMatrix& a, const NVMatrix& b, const NVMatrix& c, const GemmOptions& options) {
  return {.m = blas_int(c.rows()),
          .n = blas_int(c.cols()),
          .k = blas_int(options.transpose_a ? a.rows() : a.cols()),
          .a = {a.bytes(), blas_int(a.stride()), options.transpose_a},
          .b = {b.bytes(), blas_int(b.stride()), options.transpose_b},
          .c = c.bytes(),
          .c_stride = blas_int(c.stride()),
          .input_type = a.dtype(),
          .output_type = c.dtype(),
          .alpha = options.alpha,
          .beta = options.beta};
}

void gemm_on_cpu(const NVMatrix& a, const NVMatrix& b, const NVMatrix& c, const GemmOptions& options) {
  cpu::parallel_for(c.rows(), kRowsPerTask, [&](Index begin, Index end) {
    const NVMatrix part = options.transpose_a ? a.slice_cols(begin, end) : a.slice_rows(begin, end);
    cpu::gemm(describe(part, b, c.slice_rows(begin, end), options));
  });
}

// For bfloat16 where the library lacks it: on the CPU, and on GPUs before 8.0.
void gemm_widened(Context& context, const NVMatrix& a, const NVMatrix& b, const NVMatrix& c,
                  const GemmOptions& options) {
  const NVMatrix wide_c = clone(context, c, DType::kFloat32);
  gemm(context, clone(context, a, DType::kFloat32), clone(context, b, DType::kFloat32), wide_c, options);
  copy(context, wide_c, c);
}

}  // namespace

int blas_int(Index size) {
  if (size > std::numeric_limits<int>::max()) {
    throw OperandError("a side of ", size, " is too long for a matrix product; the limit is 2^31 - 1");
  }
  return static_cast<int>(size);
}

void gemm(Context& context, const NVMatrix& a, const NVMatrix& b, const NVMatrix& c, const GemmOptions& options) {
  const Index m = options.transpose_a ? a.cols() : a.rows();
  const Index k = options.transpose_a ? a.rows() : a.cols();
  const Index n = options.transpose_b ? b.rows() : b.cols();
  if (!is_floating(a.dtype())) throw OperandError("gemm: cannot multiply matrices of ", a.dtype());
  require(context, a, a.rows(), a.cols(), a.dtype(), "gemm: the left factor");
  require(context, b, options.transpose_b ? n : k, options.transpose_b ? k : n, a.dtype(), "gemm: the right factor");
  require(context, c, m, n, c.dtype() == real_dtype(a.dtype()) ? c.dtype() : a.dtype(), "gemm: the product");
  if (c.size() == 0) return;
  if (k == 0) {
    options.beta == 0 ? fill(context, c, 0) : scale_shift(context, c, options.beta, 0, c);
  } else if (a.dtype() == DType::kBFloat16 && (!context.on_gpu() || gpu_info(context.device()).capability < 80)) {
    gemm_widened(context, a, b, c, options);
  } else if (context.on_gpu()) {
    gpu::gemm(context, describe(a, b, c, options));
  } else {
    gemm_on_cpu(a, b, c, options);
  }
}

}  // namespace nvmatrix
