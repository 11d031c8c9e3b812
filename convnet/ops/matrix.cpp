#include "convnet/ops/matrix.h"

#include "nvmatrix/copy.h"
#include "nvmatrix/reduce.h"

namespace convnet::op {

double Gemm::flops(const Tensors& tensors) const {
  const Index other_side = transpose_b ? tensors[c].cols : tensors[b].cols;
  return 2.0 * static_cast<double>(tensors[a].rows * tensors[a].cols) * static_cast<double>(other_side);
}

void Gemm::run(const Launch& on) const {
  const nvmatrix::GemmOptions options{
      .transpose_a = transpose_a, .transpose_b = transpose_b, .beta = c.accumulate ? 1. : 0.};
  const NVMatrix& first = on[a];
  const Index cols = transpose_a ? on[c].rows() / parts : first.cols();
  const NVMatrix left =
      NVMatrix::wrap(first.bytes(), first.rows(), cols, first.stride(), first.dtype(), first.device());
  for (int i = 0; i < parts; ++i) {
    const auto part = [&](const NVMatrix& m) { return m.slice_rows(m.rows() / parts * i, m.rows() / parts * (i + 1)); };
    nvmatrix::gemm(on.context, part(left), part(on[b]), part(on[c]), options);
  }
}

void SumRows::run(const Launch& on) const {
  nvmatrix::reduce_rows(on.context, nvmatrix::Reduction::kSum, on[x], on[sums], sums.accumulate);
}

void TakeColumns::run(const Launch& on) const {
  nvmatrix::copy(on.context, on[x].slice_cols(first, first + on[y].cols()), on[y]);
}

void Concat::run(const Launch& on) const {
  Index begin = 0;
  for (const Tensor part : parts) {
    cudaconv::affine(on.context, on[part], 1, nullptr, on[y].slice_rows(begin, begin + on[part].rows()));
    begin += on[part].rows();
  }
}

void Transpose::run(const Launch& on) const { nvmatrix::transpose(on.context, on[x], on[y]); }

}  // namespace convnet::op
