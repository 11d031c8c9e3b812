// Max pooling of float32 on the CPU, a whole row of cases at a time. The operands have been checked.
#pragma once

#include "cudaconv/pool.h"

namespace cudaconv {

inline bool has_max_pool_rows(const PoolShape& shape, const NVMatrix& images) {
  return !images.device().is_gpu() && images.dtype() == DType::kFloat32 && shape.kind == PoolKind::kMax &&
         shape.argmax_dtype() == DType::kUInt8;
}

void max_pool_rows_forward(const PoolShape& shape, const NVMatrix& x, const Output& y, const NVMatrix* argmax);
void max_pool_rows_backward(const PoolShape& shape, const NVMatrix& dy, const NVMatrix& argmax, const Output& dx);
void max_pool_rows_backward_to_ties(const PoolShape& shape, const NVMatrix& x, const NVMatrix& y, const NVMatrix& dy,
                                    const Output& dx);

}  // namespace cudaconv
