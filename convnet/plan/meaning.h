// What an operation computes, for those that fusion can do something with. Each comment gives the order of the inputs.
#pragma once

#include <variant>

#include "convnet/kernels/update.h"
#include "cudaconv/batch_norm.h"
#include "cudaconv/conv.h"
#include "cudaconv/cross_map_norm.h"

namespace convnet {
namespace meaning {

/// x
struct Neuron {
  cudaconv::Neuron neuron;
};

/// dy, and the neuron's input or output
struct NeuronGrad {
  cudaconv::Neuron neuron;
};

/// x, unchanged
struct Copy {};

struct BatchNorm {
  enum Inputs : std::uint8_t { kX, kScales, kBiases, kMeans, kVariances, kResidual };
  enum SideResults : std::uint8_t { kMoments, kSigns };

  cudaconv::BatchNorm norm;
};

/// The result is unset if the input wants no gradient.
struct BatchNormGrad {
  enum Inputs : std::uint8_t { kX, kScales, kBiases, kMoments, kSigns, kDy };
  enum SideResults : std::uint8_t { kScalesGrad, kBiasesGrad, kResidualGrad };

  cudaconv::BatchNorm norm;
};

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

/// x. The side result is the argmax.
struct Pool {
  cudaconv::PoolShape shape;
};

/// dy, argmax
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

/// The clock, the rates, the halt. The side results are the gradient, the increments and the narrow weights.
struct Update {
  UpdateSettings settings;
  Index rate_column;
};

/// What it sends to other ranks. The side results are what it receives.
struct Exchange {};

}  // namespace meaning

using Meaning = std::variant<std::monostate, meaning::Neuron, meaning::NeuronGrad, meaning::Copy, meaning::BatchNorm,
                             meaning::BatchNormGrad, meaning::Conv, meaning::ConvInputGrad, meaning::ConvWeightGrad,
                             meaning::Pool, meaning::Unpool, meaning::Norm, meaning::NormGrad, meaning::SumRows,
                             meaning::OuterProduct, meaning::Update, meaning::Exchange>;

}  // namespace convnet
