// What an operation computes, for those that fusion can do something with. Each comment gives the order of the inputs.
#pragma once

#include <variant>

#include "convnet/kernels/update.h"
#include "cudaconv/conv.h"
#include "cudaconv/cross_map_norm.h"

namespace convnet {
namespace meaning {

/// max(0, x)
struct Rectify {};

/// x where the gate is positive, and else 0
struct Gate {};

/// x, weights, bias
struct Conv {
  cudaconv::ConvShape shape;
};

/// dy, weights
struct ConvInputGrad {
  cudaconv::ConvShape shape;
};

/// x, dy
struct ConvWeightGrad {
  cudaconv::ConvShape shape;
};

/// x. The side result is the winners.
struct Pool {
  cudaconv::PoolShape shape;
};

/// dy, winners
struct Unpool {
  cudaconv::PoolShape shape;
};

/// x
struct Norm {
  cudaconv::CrossMapNorm norm;
};

/// x, dy
struct NormGrad {
  cudaconv::CrossMapNorm norm;
};

/// x, of which equal runs of rows are summed
struct SumRows {};

/// x * transpose(dy)
struct OuterProduct {};

/// The clock, the rates. The side results are the gradient, the increments and the narrow weights.
struct Update {
  SgdSettings settings;
  Index rate_column;
};

}  // namespace meaning

using Meaning = std::variant<std::monostate, meaning::Rectify, meaning::Gate, meaning::Conv, meaning::ConvInputGrad,
                             meaning::ConvWeightGrad, meaning::Pool, meaning::Unpool, meaning::Norm, meaning::NormGrad,
                             meaning::SumRows, meaning::OuterProduct, meaning::Update>;

}  // namespace convnet
