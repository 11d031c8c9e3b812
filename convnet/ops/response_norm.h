// Response normalisation across channels, alone and with the max pool after it.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/cross_map_norm.h"

namespace convnet::op {

struct ResponseNorm {
  static constexpr const char* kName = "response_norm";

  cudaconv::CrossMapNorm norm;
  In x;
  Result y;

  Operands operands() const { return {x, y}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const { cross_map_norm_forward(on.context, norm, on[x], on.output(y)); }
};

struct ResponseNormGrad {
  static constexpr const char* kName = "response_norm_grad";

  cudaconv::CrossMapNorm norm;
  In x, dy;
  Result dx;

  Operands operands() const { return {x, dy, dx}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const { cross_map_norm_backward(on.context, norm, on[x], on[dy], on.output(dx)); }
};

struct ResponseNormPool {
  static constexpr const char* kName = "response_norm_pool";

  cudaconv::CrossMapNorm norm;
  cudaconv::PoolShape pool;
  In x;
  Result y;
  Out argmax;

  Operands operands() const { return {x, y, argmax}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const {
    norm_pool_forward(on.context, norm, pool, on[x], on.output(y), on.optional(argmax));
  }
};

struct ResponseNormPoolGrad {
  static constexpr const char* kName = "response_norm_pool_grad";

  cudaconv::CrossMapNorm norm;
  cudaconv::PoolShape pool;
  In x, dy, argmax;
  Result dx;

  Operands operands() const { return {x, dy, argmax, dx}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const {
    norm_pool_backward(on.context, norm, pool, on[x], on[dy], on[argmax], on.output(dx));
  }
};

}  // namespace convnet::op
