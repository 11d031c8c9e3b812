// A batch norm, a neuron that clamps, and the max pool after them, in bfloat16, for a planner. Not part of the public
// interface.
//
// The first two keep the order of a channel's values, or reverse it if its scale is negative. So the pool can come
// first, and they then work on a quarter of the values. So do the backward sums, since only an argmax has a gradient.
#pragma once

#include "cudaconv/normalising.h"
#include "cudaconv/pool.h"

namespace cudaconv {

bool can_pool_before_norm(const PoolShape& shape, const Neuron& neuron);

/// Takes each window's largest value, or its least in a channel whose scale is negative. `scales` and `argmax` may be
/// null.
void pool_before_norm(Context& context, const PoolShape& shape, const NVMatrix& x, const NVMatrix* scales,
                      const NVMatrix& y, const NVMatrix* argmax);

/// pool_backward(), and then batch_norm_grad_apply().
void pool_and_norm_backward(Context& context, const PoolShape& shape, const Normalising& norm,
                            const NVMatrix& corrections, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& argmax,
                            const NVMatrix& dx);

}  // namespace cudaconv
