// The three passes of a convolution or a locally connected layer. With `strips`, the shape is that of one strip.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/strip_layout.h"

namespace convnet::op {

/// Of any pass, for as many cases as `images` has.
double conv_flops(const cudaconv::ConvShape& shape, const TensorInfo& images, bool packs_channels = false,
                  cudaconv::StripLayout strips = {});

struct ConvFprop {
  static constexpr const char* kName = "conv_fprop";
  static constexpr bool kReadsTextures = true;

  cudaconv::ConvShape shape;
  In x, weights, bias;
  Result y;
  bool packs_channels = false;  // see cudaconv/dense_layouts.h
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, weights, bias, y}; }
  bool reads_narrow_textures() const { return shape.is_depthwise(); }
  Slots epilogue(Backend backend) const;
  int channels() const { return shape.output.channels; }
  static Index sum_parts();
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[x], packs_channels, strips); }
  void run(const Launch& on) const;
};

/// With the 2x2 max pool after it.
struct ConvPoolFprop {
  static constexpr const char* kName = "conv_pool_fprop";

  cudaconv::ConvShape shape;
  cudaconv::PoolShape pool;
  In x, weights, bias;
  Result y;
  Out argmax;

  Operands operands() const { return {x, weights, bias, y, argmax}; }
  static Slots epilogue(Backend /*backend*/) { return {Slot::kRelu}; }
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[x]); }
  void run(const Launch& on) const;
};

/// Of up to cudaconv::kMostFlips layers.
struct FlipWeights {
  static constexpr const char* kName = "flip_weights";

  std::vector<cudaconv::ConvShape> shapes;
  std::vector<In> weights;
  std::vector<Out> flipped;

  Operands operands() const { return {weights, flipped}; }
  void run(const Launch& on) const;
};

struct ConvDgrad {
  static constexpr const char* kName = "conv_dgrad";
  static constexpr bool kReadsTextures = true;

  cudaconv::ConvShape shape;
  In dy, weights;
  Result dx;
  bool weights_are_flipped = false;
  In bias{};  // of a transposed convolution, where there is a long epilogue
  bool packs_channels = false;
  double layer_flops = 0;           // if set: dy has a halo, whose products with other strips do not count
  bool adds_where_reached = false;  // the other pixels have had its epilogue
  cudaconv::StripLayout strips{};

  Operands operands() const { return {dy, weights, bias, dx}; }
  bool reads_narrow_textures() const { return shape.is_depthwise(); }
  Slots epilogue(Backend backend) const;
  int channels() const { return shape.input.channels; }
  static Index sum_parts() { return ConvFprop::sum_parts(); }
  Index bytes_spared(const Tensors& tensors) const;
  double flops(const Tensors& tensors) const {
    return layer_flops > 0 ? layer_flops : conv_flops(shape, tensors[dy], packs_channels, strips);
  }
  void run(const Launch& on) const;
};

/// What a convolution on channel packs can do to its sums, by itself.
struct PackedEpilogue {
  static constexpr const char* kName = "packed_epilogue";

  cudaconv::ImageShape image;
  In x, bias;
  Result y;

  Operands operands() const { return {x, bias, y}; }
  Slots epilogue(Backend backend) const;
  int channels() const { return image.channels; }
  void run(const Launch& on) const;
};

struct ConvWgrad {
  static constexpr const char* kName = "conv_wgrad";
  static constexpr bool kReadsTextures = true;

  cudaconv::ConvShape shape;
  In x, dy;
  Target dw;
  Target dbias{};  // if set, it accumulates as dw does
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, dy, dw, dbias}; }
  bool reads_narrow_textures() const { return shape.is_depthwise(); }
  double flops(const Tensors& tensors) const { return conv_flops(shape, tensors[dy], false, strips); }
  void run(const Launch& on) const;
};

}  // namespace convnet::op
