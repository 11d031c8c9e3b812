// From a matrix row to a place in an image, and back.
#pragma once

#include "cudaconv/image.h"
#include "nvmatrix/kernel/divisor.h"

namespace cudaconv {

struct ImageCoord {
  int channel, y, x;
};

class ImageRows {
 public:
  explicit ImageRows(const ImageShape& shape) : height_(shape.height), width_(shape.width) {}

  NVMATRIX_HD int height() const { return height_.value(); }
  NVMATRIX_HD int width() const { return width_.value(); }
  NVMATRIX_HD int row(int channel, int y, int x) const { return (channel * height() + y) * width() + x; }

  NVMATRIX_HD bool contains(int y, int x) const {
    return static_cast<unsigned>(y) < static_cast<unsigned>(height()) &&
           static_cast<unsigned>(x) < static_cast<unsigned>(width());
  }

  NVMATRIX_HD ImageCoord place(Index row) const {
    const auto [line, x] = width_.divide(static_cast<int>(row));
    const auto [channel, y] = height_.divide(line);
    return {channel, y, x};
  }

 private:
  nvmatrix::kernel::Divisor height_;
  nvmatrix::kernel::Divisor width_;
};

}  // namespace cudaconv
