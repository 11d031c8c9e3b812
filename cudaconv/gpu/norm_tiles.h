// Response normalisation on the GPU for the usual windows. cross_map_norm.cu has checked and aligned the operands.
#pragma once

#include "cudaconv/cross_map_norm.h"

namespace cudaconv {

inline constexpr int kMostNormTileChannels = 512;

inline bool has_norm_tiles(nvmatrix::Device device, const CrossMapNorm& norm, DType dtype) {
  return device.is_gpu() && dtype != DType::kFloat64 && !norm.blocked && norm.image.channels <= kMostNormTileChannels &&
         norm.size <= 17;
}

void norm_tiles_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Output& y);
void norm_tiles_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy,
                         const Output& dx);

void norm_tiles_pooled_forward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                               const Output& y, const NVMatrix* argmax);
void norm_tiles_pooled_backward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                                const NVMatrix& dy, const NVMatrix& argmax, const Output& dx);

}  // namespace cudaconv
