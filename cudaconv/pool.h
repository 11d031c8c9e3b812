// Spatial pooling. On each axis, window o covers start + o * stride onwards, clipped to the image: pixels outside
// take no part, and an average divides by the number inside.
#pragma once

#include "cudaconv/output.h"

namespace cudaconv {

enum class PoolKind : std::uint8_t {
  kMax,     // the first of equal values; a NaN always wins
  kMaxAbs,  // the signed value of largest magnitude, and the last of equal ones
  kAverage,
  kSum,
};

struct PoolShape {
  PoolKind kind = PoolKind::kMax;
  ImageShape input;
  Extent outputs;
  Extent window;
  Extent stride;
  Extent start{0, 0};

  constexpr ImageShape output() const { return {input.channels, outputs.y, outputs.x}; }
  constexpr bool selects() const { return kind == PoolKind::kMax || kind == PoolKind::kMaxAbs; }

  /// The type of an argmax, which is an offset in a window.
  constexpr DType argmax_dtype() const { return window.area() <= 256 ? DType::kUInt8 : DType::kInt32; }
  constexpr DType winner_dtype() const { return argmax_dtype(); }  // its earlier name

  /// Throws if, among other things, a window lies wholly outside the image.
  void validate() const;
};

/// If `argmax` is not null, a selecting pool records there which pixel of each window it took.
void pool_forward(Context& context, const PoolShape& shape, const NVMatrix& x, const Output& y,
                  const NVMatrix* argmax = nullptr);

/// A selecting pool needs the `argmax`, and sends each window's gradient to that pixel alone.
void pool_backward(Context& context, const PoolShape& shape, const NVMatrix& dy, const NVMatrix* argmax,
                   const Output& dx);

/// cuda-convnet's rule for a selecting pool: every pixel that equals its window's output gets the whole gradient.
void pool_backward_to_ties(Context& context, const PoolShape& shape, const NVMatrix& x, const NVMatrix& y,
                           const NVMatrix& dy, const Output& dx);

}  // namespace cudaconv
