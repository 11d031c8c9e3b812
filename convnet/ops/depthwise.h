// A depthwise convolution on the kernels that can take in its neighbours.
#pragma once

#include "convnet/ops/conv.h"

namespace convnet::op {

struct DepthwiseFprop {
  static constexpr const char* kName = "depthwise_fprop";
  static constexpr bool kReadsTextures = true;

  cudaconv::ConvShape shape;
  Index cases;
  Source x;
  In weights, bias;
  Result y;

  Operands operands() const { return {x, weights, bias, y}; }
  static bool reads_narrow_textures() { return true; }
  int channels() const { return shape.input.channels; }
  static Slots prologue(Backend /*backend*/) { return {Slot::kNormalise, Slot::kPrologueNeuron}; }
  static Slots epilogue(Backend /*backend*/) { return {Slot::kSums, Slot::kRelu}; }
  Index sum_parts() const;
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[x]); }
  void run(const Launch& on) const;
};

/// The dgrad, the wgrad or both. The operands of one that is left out are unset.
struct DepthwiseGrad {
  static constexpr const char* kName = "depthwise_grad";
  static constexpr bool kReadsTextures = true;

  cudaconv::ConvShape shape;
  Index cases;
  In dy;
  In weights{};
  Result dx{};
  Source x{};
  Target dw{};

  Operands operands() const { return {dy, weights, dx, x, dw}; }
  static bool reads_narrow_textures() { return true; }
  int channels() const { return shape.input.channels; }
  static Slots prologue(Backend /*backend*/) { return {Slot::kNormalise, Slot::kPrologueNeuron}; }
  static Slots epilogue(Backend /*backend*/) { return {Slot::kReluMask, Slot::kNormGradSums}; }
  Index sum_parts() const;
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[dy]) * (dx && dw ? 2 : 1); }
  void run(const Launch& on) const;
};

}  // namespace convnet::op
