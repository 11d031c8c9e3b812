// Response normalisation of float32 on the CPU, a whole row of cases at a time. The operands have been checked.
#pragma once

#include "cudaconv/cross_map_norm.h"

namespace cudaconv {

inline bool has_norm_rows(const CrossMapNorm& norm, const NVMatrix& images) {
  return !images.device().is_gpu() && images.dtype() == DType::kFloat32 && !norm.blocked;
}

void norm_rows_forward(const CrossMapNorm& norm, const NVMatrix& x, const Output& y);
void norm_rows_backward(const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy, const Output& dx);

}  // namespace cudaconv
