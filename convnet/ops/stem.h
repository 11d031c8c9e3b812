// A net's first convolution, with the max pool after it. See cudaconv/stem.h.
#pragma once

#include "convnet/ops/conv.h"
#include "cudaconv/stem.h"

namespace convnet::op {

struct StemFprop {
  static constexpr const char* kName = "stem_fprop";

  cudaconv::Stem stem;
  In x, weights, scales;
  Out y, argmax, sums;
  Out tails{};

  Operands operands() const { return {x, weights, scales, y, argmax, sums, tails}; }
  double flops(const Tensors& tensors) const { return conv_flops(stem.conv, tensors[x]); }
  void run(const Launch& on) const {
    stem_forward(on.context, stem, on[x], on[weights], on.optional(scales),
                 {on[y], on.optional(argmax), on.optional(sums), on.optional(tails)}, on.conv);
  }
};

struct StemWgrad {
  static constexpr const char* kName = "stem_wgrad";

  cudaconv::Stem stem;
  step::Normalise by;
  cudaconv::Neuron neuron;
  In corrections, x, weights, dy, argmax;
  Target dw;
  In tails{};

  Operands operands() const { return {Step(by), corrections, x, weights, dy, argmax, dw, tails}; }
  double flops(const Tensors& tensors) const { return 2 * conv_flops(stem.conv, tensors[x]); }
  void run(const Launch& on) const {
    stem_weight_grad(on.context, stem, on[x], on[weights],
                     {on.normalising(by, neuron), on[corrections], on[dy], on[argmax], on.optional(tails)}, on[dw],
                     dw.accumulate, on.conv);
  }
};

struct PooledWgrad {
  static constexpr const char* kName = "pooled_wgrad";

  cudaconv::ConvShape shape;
  cudaconv::PoolShape pool;
  In x, dy, argmax;
  Target dw, dbias;  // as a ConvWgrad's

  Operands operands() const { return {x, dy, argmax, dw, dbias}; }
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[x]); }
  void run(const Launch& on) const {
    pooled_weight_grad(on.context, shape, pool, on[x], on[dy], on[argmax], on[dw], on.optional(dbias), dw.accumulate,
                       on.conv);
  }
};

}  // namespace convnet::op
