// Pooling.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/adaptive_pool.h"
#include "cudaconv/strip_layout.h"

namespace convnet::op {

struct Pool {
  static constexpr const char* kName = "pool";
  static constexpr bool kReadsTextures = true;

  cudaconv::PoolShape shape;
  In x;
  Result y;
  Out argmax;

  Operands operands() const { return {x, y, argmax}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const { pool_forward(on.context, shape, on[x], on.output(y), on.optional(argmax)); }
};

struct PoolToSize {
  static constexpr const char* kName = "adaptive_pool";

  cudaconv::AdaptivePool pool;
  In x;
  Result y;
  Out argmax;

  Operands operands() const { return {x, y, argmax}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const {
    adaptive_pool_forward(on.context, pool, on[x], on.output(y), on.optional(argmax));
  }
};

struct PoolGrad {
  static constexpr const char* kName = "pool_grad";
  static constexpr bool kReadsTextures = true;

  cudaconv::PoolShape shape;
  In dy, argmax;
  Result dx;

  Operands operands() const { return {dy, argmax, dx}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const { pool_backward(on.context, shape, on[dy], on.optional(argmax), on.output(dx)); }
};

/// An average or a sum whose windows cross the strips of its input. Its output is plain.
struct PoolFromStrips {
  static constexpr const char* kName = "pool_from_strips";
  static constexpr bool kReadsTextures = true;

  cudaconv::PoolShape shape;
  cudaconv::StripLayout strips;
  In x;
  Result y;

  Operands operands() const { return {x, y}; }
  void run(const Launch& on) const { pool_from_strips(on.context, shape, strips, on[x], on.output(y)); }
};

struct PoolGradToStrips {
  static constexpr const char* kName = "pool_grad_to_strips";
  static constexpr bool kReadsTextures = true;

  cudaconv::PoolShape shape;
  cudaconv::StripLayout strips;
  In dy;
  Result dx;

  Operands operands() const { return {dy, dx}; }
  void run(const Launch& on) const { pool_backward_to_strips(on.context, shape, strips, on[dy], on.output(dx)); }
};

/// Each pixel that equals its window's output gets the whole gradient.
struct PoolGradToTies {
  static constexpr const char* kName = "pool_grad_to_ties";
  static constexpr bool kReadsTextures = true;

  cudaconv::PoolShape shape;
  In x, y, dy;
  Result dx;

  Operands operands() const { return {x, y, dy, dx}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const { pool_backward_to_ties(on.context, shape, on[x], on[y], on[dy], on.output(dx)); }
};

}  // namespace convnet::op
