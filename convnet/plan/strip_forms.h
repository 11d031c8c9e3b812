// What each fused operation becomes when its images are in the strips of cudaconv/strip_layout.h.
#pragma once

#include <functional>

#include "convnet/ops/op.h"
#include "cudaconv/strip_layout.h"

namespace convnet {

/// An operand that moves to strips.
struct StripOperand {
  enum class Kind : std::uint8_t { kImages, kArgmax, kSigns };

  Tensor tensor;
  cudaconv::ImageShape image;  // the whole one
  Kind kind = Kind::kImages;
};

/// The pool on each of `count` strips, of either layout. Nothing, if a window would cross from one to the next.
std::optional<cudaconv::PoolShape> pool_of_a_strip(cudaconv::PoolShape whole, int count);

struct StripForms {
  const Tensors& tensors;
  cudaconv::StripLayout layout;
  Backend backend;

  /// What a tensor's images are known to be, for operations that do not say.
  std::function<std::optional<cudaconv::ImageShape>(Tensor)> image_of;

  /// Gives the tensor that takes an operand's place.
  std::function<Tensor(const StripOperand&)> replace;

  /// Nothing, if it has no such form. `replace` may have been called nevertheless. The caller sees to it that the
  /// strips divide the operands' rows.
  std::optional<Op> of(const Op& op) const;
};

}  // namespace convnet
