// Response normalisation across channels:
//
//   D[c] = min_div + scale * sum over j in window(c) of x[j]^2,   y[c] = x[c] * D[c]^-power
//
// The window of c starts size / 2 channels before it, or with `blocked` at the multiple of `size` before it, and is
// clipped to the channels that exist.
#pragma once

#include "cudaconv/pool.h"

namespace cudaconv {

struct CrossMapNorm {
  ImageShape image;
  int size = 1;
  bool blocked = false;
  double scale = 0;  // config files give this times `size`
  double power = 0;
  double min_div = 1;
};

void cross_map_norm_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Output& y);

void cross_map_norm_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy,
                             const Output& dx);

// Fused with the pool that follows, for a planner. They give the same bits as the separate operations.

bool can_pool_norm(nvmatrix::Device device, DType dtype, const CrossMapNorm& norm, const PoolShape& pool);

void norm_pool_forward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                       const Output& y, const NVMatrix* argmax);

/// `dy` is the gradient of the pool's output.
void norm_pool_backward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                        const NVMatrix& dy, const NVMatrix& argmax, const Output& dx);

}  // namespace cudaconv
