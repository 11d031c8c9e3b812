// The small steps of a batch norm whose input is never stored. cudaconv/gram_norm.h has the maths.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/gram_norm.h"

namespace convnet::op {

struct Gram {
  Tensor weights, input_sums, covariances;
  Index count;

  Operands operands() const { return {In(weights), In(input_sums)}; }
  cudaconv::GramOperands on(const Launch& launch) const {
    return {launch[weights], launch[input_sums], launch[covariances], count};
  }
};

struct GramNormSums {
  static constexpr const char* kName = "gram_norm_sums";

  Gram of;
  In gram;
  Out sums, shifts;

  Operands operands() const { return {of.operands(), gram, sums, shifts, Out(of.covariances)}; }
  double flops(const Tensors& tensors) const {
    return 2.0 * static_cast<double>(tensors[gram].rows * tensors[gram].cols * tensors[of.weights].cols);
  }
  void run(const Launch& on) const { gram_norm_sums(on.context, of.on(on), on[gram], on[sums], on[shifts]); }
};

struct GramNormGradSums {
  static constexpr const char* kName = "gram_norm_grad_sums";

  Gram of;
  InOut products;
  In dy_sums;
  Out sums;

  Operands operands() const { return {of.operands(), products, dy_sums, sums}; }
  void run(const Launch& on) const { gram_norm_grad_sums(on.context, of.on(on), on[products], on[dy_sums], on[sums]); }
};

struct GramNormGrads {
  static constexpr const char* kName = "gram_norm_grads";

  Gram of;
  step::Normalise by;
  In corrections, products;
  Target dw;
  Out flipped, pulled;

  Operands operands() const {
    return {of.operands(), In(of.covariances), Step(by), corrections, products, dw, flipped, pulled};
  }
  void run(const Launch& on) const {
    gram_norm_grads(on.context, of.on(on), on.normalising(by, {}), on[corrections], on[products],
                    {on.optional(dw), dw.accumulate, on[flipped], on[pulled]});
  }
};

struct GramNormBias {
  static constexpr const char* kName = "gram_norm_bias";

  Gram of;
  In corrections, flipped, mixing;
  Out bias;

  Operands operands() const { return {In(of.input_sums), corrections, flipped, mixing, bias}; }
  void run(const Launch& on) const {
    gram_norm_bias(on.context, of.on(on), on[corrections], on[flipped], on[mixing], on[bias]);
  }
};

}  // namespace convnet::op
