// How the copy engine sees images and weights: as five-dimensional bfloat16 tensors whose boxes have lines of 64
// elements. Whatever lies outside a dimension arrives as zero. That gives a convolution's padding, and keeps a
// row's padding and the other groups' channels out of every sum.
#pragma once

#include <cuda.h>

#include "cudaconv/conv.h"

namespace cudaconv::sm90 {

/// Dimensions, innermost first: case, x, y, channel in its group, group. The matrix must be aligned.
CUtensorMap image_map(const NVMatrix& images, const ImageShape& shape, int groups, Extent box_pixels, int box_channels);

/// Dimensions, innermost first: filter, tap x, tap y, channel, bank. The matrix must be aligned.
CUtensorMap weight_map(const NVMatrix& weights, const ConvShape& shape, Extent box_taps, int box_channels);

}  // namespace cudaconv::sm90
