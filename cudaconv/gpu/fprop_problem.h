// On the tensor cores the forward pass and the input gradient are one kernel: the second is a convolution with flipped
// weights, of which only the taps that reach a pixel are taken.
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/gpu/pixel_tiling.h"

namespace cudaconv {

struct FpropProblem {
  ConvShape shape;
  Index cases;
  bool backward = false;
  bool pooled = false;              // only the maxima of whole 2x2 windows are written
  bool packs_channels = false;      // both images are in channel packs; see dense_layouts.h
  bool only_where_reached = false;  // see LongEpilogue

  const ImageShape& source() const { return backward ? shape.output : shape.input; }
  const ImageShape& target() const { return backward ? shape.input : shape.output; }

  int group_rows() const { return target().channels / shape.groups; }

  /// The classes of pixels that share out the taps, and are written.
  Index pixel_classes() const { return backward && !only_where_reached ? shape.stride.area() : 1; }

  /// Those of the images that are read or written at least once.
  Index values_moved() const {
    const Index unwritten = only_where_reached ? shape.stride.area() : pooled ? 4 : 1;
    const Index unread = !backward && reaches_few_pixels(shape) ? shape.stride.area() : 1;
    return cases * (source().size() / unread + target().size() / unwritten);
  }

  PixelTiling tiling(Index slabs_per_pixel, int slabs_per_tile, bool goes_down = false) const {
    return {shape, backward, slabs_per_pixel, slabs_per_tile, only_where_reached, goes_down};
  }
};

struct FpropOperands {
  const NVMatrix& images;
  const NVMatrix& weights;  // flipped, for an input gradient
  const NVMatrix* bias = nullptr;
  const NVMatrix* argmax = nullptr;
  LongEpilogue epilogue{};
};

/// Operands are aligned, and the output takes whole packs. Each group's weights start at a whole pack, so groups that
/// would not are apart: one below the other in each bank, as they are when flipped. The epilogue does not both
/// accumulate and mask.
using FpropKernel = void(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                         const Output& out);

/// Operands are aligned. `db` is null, or has one value for each filter of each bank.
using WgradKernel = void(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                         const NVMatrix* db, bool accumulate);

void set_groups_apart(const ConvCall& call, const NVMatrix& weights, const NVMatrix& apart);

}  // namespace cudaconv
