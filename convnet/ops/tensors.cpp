#include "convnet/ops/tensors.h"

namespace convnet {

Tensor Tensors::add(Index rows, Index cols, DType dtype) {
  infos_.push_back({rows, cols, dtype, {}});
  return {count() - 1};
}

Tensor Tensors::add(const NVMatrix& matrix) {
  const Tensor tensor = add(matrix.rows(), matrix.cols(), matrix.dtype());
  infos_.back().memory = matrix.view();
  return tensor;
}

Tensor Tensors::add_like(Tensor model) {
  const TensorInfo& info = (*this)[model];
  return add(info.rows, info.cols, info.dtype);
}

Tensor Tensors::add_view(Tensor parent, Index first_row, Index rows) {
  const Tensor view = add(rows, (*this)[parent].cols, (*this)[parent].dtype);
  nest(view, parent, first_row);
  return view;
}

Tensor Tensors::add_view_with_padding(Tensor parent) {
  const Tensor view = add_view(parent, 0, (*this)[parent].rows);
  infos_.back().shows_padding = true;
  return view;
}

void Tensors::nest(Tensor root, Tensor parent, Index first_row) {
  infos_.at(root.id).parent = parent;
  infos_.at(root.id).first_row = first_row;
}

Region Tensors::region(Tensor tensor) const {
  const Index rows = (*this)[tensor].rows;
  Index begin = 0;
  for (; (*this)[tensor].parent; tensor = (*this)[tensor].parent) begin += (*this)[tensor].first_row;
  return {tensor.id, begin, begin + rows};
}

void Tensors::lengthen_rows(Index cols, Index stride) {
  long_cols_ = cols;
  long_stride_ = stride;
}

bool Tensors::has_long_rows(Tensor tensor) const {
  const TensorInfo& info = (*this)[tensor];
  return info.cols == long_cols_ && info.dtype == DType::kBFloat16 && in_arena(tensor);
}

Index Tensors::stride(Tensor tensor) const {
  const TensorInfo& info = (*this)[tensor];
  if (const Index own = (*this)[root(tensor)].own_stride; own > 0) return own;
  return has_long_rows(tensor) ? long_stride_ : NVMatrix::padded_stride(info.cols, info.dtype);
}

Index Tensors::padded_bytes(Tensor tensor) const {
  return NVMatrix::padded_bytes((*this)[tensor].rows, stride(tensor), (*this)[tensor].dtype);
}

}  // namespace convnet
