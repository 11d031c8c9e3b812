// An elementwise step as an operation of its own, until fusion finds a neighbour that takes it.
#pragma once

#include "convnet/ops/op.h"

namespace convnet::op {

struct Pointwise {
  static constexpr const char* kName = "pointwise";

  In x;
  Step step;  // a ScaleShift, a Neuron or a NeuronGrad
  Result y;

  /// Whether it passes x on as it is, though perhaps into a sum or an epilogue.
  bool is_copy() const;

  Operands operands() const { return {x, step, y}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const;
};

inline Pointwise copy(Tensor from, Result to) { return {from, step::ScaleShift{}, std::move(to)}; }

}  // namespace convnet::op
