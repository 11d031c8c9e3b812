// A max pool that has moved before its batch norm. cudaconv/batch_norm_pool.h says why it can.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/batch_norm_pool.h"

namespace convnet::op {

struct PoolBeforeNorm {
  static constexpr const char* kName = "pool_before_norm";

  cudaconv::PoolShape shape;
  In x, scales;
  Out y, argmax;

  Operands operands() const { return {x, scales, y, argmax}; }
  void run(const Launch& on) const {
    pool_before_norm(on.context, shape, on[x], on.optional(scales), on[y], on.optional(argmax));
  }
};

struct PoolAndNormGrad {
  static constexpr const char* kName = "pool_and_norm_grad";

  cudaconv::PoolShape shape;
  step::Normalise by;
  cudaconv::Neuron neuron;
  In corrections, x, dy, argmax;
  Out dx;

  Operands operands() const { return {Step(by), corrections, x, dy, argmax, dx}; }
  void run(const Launch& on) const {
    pool_and_norm_backward(on.context, shape, on.normalising(by, neuron), on[corrections], on[x], on[dy], on[argmax],
                           on[dx]);
  }
};

}  // namespace convnet::op
