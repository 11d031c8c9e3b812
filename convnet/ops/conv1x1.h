// A 1x1 convolution on the kernels that take in the batch norms around it. cudaconv/conv1x1.h has the details.
#pragma once

#include "convnet/ops/conv.h"

namespace convnet::op {

struct Conv1x1Fprop {
  static constexpr const char* kName = "conv1x1_fprop";

  cudaconv::ConvShape shape;
  Source x;
  In weights;
  Result y;
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, weights, y}; }
  int channels() const { return shape.input.channels; }
  static Slots prologue(Backend /*backend*/) { return {Slot::kNormalise, Slot::kPrologueNeuron}; }
  static Slots epilogue(Backend /*backend*/) { return {Slot::kSums}; }
  int result_channels() const { return shape.output.channels; }
  Index sum_parts() const;
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[x], false, strips); }
  void run(const Launch& on) const;
};

/// The dgrad and the wgrad, from one read of dy. The operands of what is left out are unset.
struct Conv1x1Grad {
  static constexpr const char* kName = "conv1x1_grad";

  cudaconv::ConvShape shape;
  Source x;
  In weights, dy;
  Result dx;
  Target dw, dbias{};  // both accumulate, or neither

  // The norm after the layer, if dy is the gradient at its output.
  step::Normalise after{};
  In y{}, y_corrections{};

  // Of the norm in the prologue, if the gradient goes back through it.
  Out x_sums{};
  In x_corrections{};

  cudaconv::StripLayout strips{};

  Operands operands() const {
    return {x, weights, dy, dx, dw, dbias, Step(after), y, y_corrections, x_sums, x_corrections};
  }
  int channels() const { return shape.input.channels; }
  static Slots prologue(Backend backend) { return Conv1x1Fprop::prologue(backend); }
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[dy], false, strips) * (dw ? 2 : 1); }
  void run(const Launch& on) const;
};

}  // namespace convnet::op
