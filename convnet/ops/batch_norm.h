// Batch normalisation. A layer adds each direction as three operations (sums, finish and apply), so that each can move
// into a neighbour. What no neighbour takes is merged into one kernel, which reads memory once.
// In an operation with `strips`, an image is one strip.
#pragma once

#include "convnet/ops/op.h"
#include "cudaconv/batch_norm.h"
#include "cudaconv/strip_layout.h"

namespace convnet::op {

using Normalisation = step::Normalise;

/// The sums and the sums of squares, about each channel's first value.
struct BatchNormSums {
  static constexpr const char* kName = "batch_norm_sums";

  cudaconv::ImageShape image;
  In x;
  Out sums, shifts;
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, sums, shifts}; }
  void run(const Launch& on) const;
};

/// The moments: from the sums, or else from the stored statistics.
struct BatchNormFinish {
  static constexpr const char* kName = "batch_norm_finish";

  cudaconv::BatchNorm norm;
  Index cases;
  In sums, shifts;
  Tensor means, variances;
  Out moments;

  /// How it uses the stored statistics.
  Operands statistics() const;

  Operands operands() const { return {sums, shifts, moments, statistics()}; }
  void run(const Launch& on) const;
};

struct BatchNormApply {
  static constexpr const char* kName = "batch_norm_apply";

  Normalisation by;
  In x;
  Result y;
  Normalisation of_addend{};  // if it has moments, what the epilogue adds is first normalised by it
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, y, Step(by), Step(of_addend)}; }
  static Slots epilogue(Backend /*backend*/) { return {Slot::kAdd, Slot::kNeuron}; }
  void run(const Launch& on) const;
};

struct BatchNorm {
  static constexpr const char* kName = "batch_norm";

  BatchNormFinish finish;
  BatchNormApply apply;

  Operands operands() const {
    return {apply.x,
            apply.y,
            In(apply.by.scales),
            In(apply.by.biases),
            Step(apply.of_addend),
            finish.moments,
            finish.statistics()};
  }
  static Slots epilogue(Backend backend) { return BatchNormApply::epilogue(backend); }
  void run(const Launch& on) const;
};

/// The sums of dy, and of dy * (x - mean).
struct BatchNormGradSums {
  static constexpr const char* kName = "batch_norm_grad_sums";

  Normalisation by;
  In x;
  Source dy;
  Out sums;
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, dy, sums, Step(by)}; }
  static Slots prologue(Backend /*backend*/) { return {Slot::kNormNeuronGrad}; }
  void run(const Launch& on) const;
};

/// The parameters' gradients, and what the minibatch's statistics take out of the input's.
struct BatchNormGradFinish {
  static constexpr const char* kName = "batch_norm_grad_finish";

  cudaconv::BatchNorm norm;
  Index cases;
  In sums, moments;
  Target dscales, dbiases;  // either may be unset; both accumulate, or neither
  Out corrections;

  Operands operands() const { return {sums, moments, dscales, dbiases, corrections}; }
  bool accumulates() const { return dscales.accumulate || dbiases.accumulate; }
  void run(const Launch& on) const;
};

struct BatchNormGradApply {
  static constexpr const char* kName = "batch_norm_grad_apply";

  Normalisation by;
  In x, dy, corrections;
  Result dx;
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, dy, corrections, dx, Step(by)}; }
  static Slots epilogue(Backend /*backend*/) { return {Slot::kAdd}; }
  void run(const Launch& on) const;
};

struct BatchNormGrad {
  static constexpr const char* kName = "batch_norm_grad";

  Normalisation by;
  BatchNormGradFinish finish;
  In x;
  Source dy;
  Result dx;  // unset if the input wants no gradient
  cudaconv::StripLayout strips{};

  Operands operands() const { return {x, dy, dx, Step(by), finish.dscales, finish.dbiases}; }
  static Slots prologue(Backend /*backend*/) { return {Slot::kNormNeuronGrad}; }
  static Slots epilogue(Backend backend) { return BatchNormGradApply::epilogue(backend); }
  void run(const Launch& on) const;
};

}  // namespace convnet::op
