// Seeded random fills. An element depends only on the key and its row and column, on any device.
#pragma once

#include "nvmatrix/nvmatrix.h"

namespace nvmatrix {

struct RandomKey {
  std::uint64_t seed = 0;
  std::uint32_t stream = 0;  // each of a seed's streams is independent of the others
};

/// Uniform on [low, high), before rounding to the output's type.
void fill_uniform(Context& context, const NVMatrix& output, RandomKey key, double low = 0, double high = 1);

void fill_normal(Context& context, const NVMatrix& output, RandomKey key, double mean = 0, double deviation = 1);

}  // namespace nvmatrix
