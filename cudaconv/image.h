// A batch of images is a matrix with one column a case and row (channel * height + y) * width + x.
#pragma once

#include <ostream>

#include "nvmatrix/nvmatrix.h"

namespace cudaconv {

using nvmatrix::Context;
using nvmatrix::DType;
using nvmatrix::Index;
using nvmatrix::NVMatrix;
using nvmatrix::OperandError;

/// Kernels count an image's rows, and the cases, in an int.
inline constexpr Index kMaxRows = (Index{1} << 31) - 1024;

/// A size, step or offset on both axes.
struct Extent {
  int y = 1;
  int x = 1;

  constexpr Index area() const { return Index{y} * x; }
  constexpr bool operator==(const Extent&) const = default;
};

struct ImageShape {
  int channels = 1;
  int height = 1;
  int width = 1;

  constexpr Index pixels() const { return Index{height} * width; }
  constexpr Index size() const { return channels * pixels(); }
  constexpr bool operator==(const ImageShape&) const = default;

  /// Throws unless every side is positive and there are at most kMaxRows values.
  void validate() const;
};

std::ostream& operator<<(std::ostream& out, Extent extent);
std::ostream& operator<<(std::ostream& out, const ImageShape& shape);

/// Throws unless `images` holds images of this shape, in the type and number of those in `like`.
void require_images(const Context& context, const NVMatrix& images, const ImageShape& shape, const NVMatrix& like,
                    std::string_view role);

}  // namespace cudaconv
