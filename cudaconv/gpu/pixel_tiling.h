// How the forward and input-gradient kernels cut the image that they write into tiles.
//
// A slab is a fixed number of cases at one pixel, and a tile is a fixed number of slabs. All slabs of a tile are
// multiplied by the same weights, so they must come from one class: pixels that lie whole periods apart.
//   convolution, forward:  period 1, one class
//   its input gradient:    the stride, since the taps that reach a pixel depend on its remainder
//   local layer:           the image, each pixel its own class
#pragma once

#include <algorithm>

#include "cudaconv/conv.h"
#include "nvmatrix/kernel/divisor.h"

namespace cudaconv {

/// Throws unless a kernel can count this much work in an int.
inline int checked_count(Index count) {
  if (count > kMaxRows) throw OperandError("this convolution has too many pixels and cases for one call");
  return static_cast<int>(count);
}

class PixelTiling {
 public:
  struct Tile {
    int y, x;  // the class's first pixel
    int first_slab;
  };

  struct Slab {
    int y, x;
    int index;  // among those of its pixel
    bool valid;
  };

  PixelTiling(const ConvShape& shape, bool backward, Index slabs_per_pixel, int slabs_per_tile,
              bool first_class_only = false, bool goes_down = false)
      : image_(backward ? shape.input : shape.output), slabs_per_tile_(slabs_per_tile), goes_down_(goes_down) {
    const Extent step = backward ? shape.stride : Extent{1, 1};
    period_ = {shape.local ? image_.height : std::min(step.y, image_.height),
               shape.local ? image_.width : std::min(step.x, image_.width)};
    const int columns = nvmatrix::ceil_div(image_.width, period_.x);
    const int rows = nvmatrix::ceil_div(image_.height, period_.y);
    class_pixels_ = rows * columns;
    const Index slabs = class_pixels_ * slabs_per_pixel;
    slabs_per_pixel_ = Divisor(checked_count(slabs_per_pixel));
    line_pixels_ = Divisor(goes_down ? rows : columns);
    classes_across_ = Divisor(period_.x);
    classes_ = Divisor(first_class_only ? 1 : static_cast<int>(period_.area()));
    tiles_per_class_ = nvmatrix::ceil_div(checked_count(slabs), slabs_per_tile);
  }

  Index tiles() const { return Index{classes_.value()} * tiles_per_class_; }
  int class_pixels() const { return class_pixels_; }

  NVMATRIX_HD Tile tile(int index) const {
    // The classes take turns, since they read the same pixels. The order rotates, or a block that takes every nth
    // tile could get only the costliest class.
    const auto [within, turn] = classes_.divide(index);
    const int pixel_class = classes_.divide(within + turn).remainder;
    const auto [y, x] = classes_across_.divide(pixel_class);
    return {y, x, within * slabs_per_tile_};
  }

  NVMATRIX_HD Slab slab(const Tile& tile, int i) const {
    const auto [pixel, index] = slabs_per_pixel_.divide(tile.first_slab + i);
    return slab_at(tile, pixel, index);
  }

  /// `pixel` counts those of the tile's class.
  NVMATRIX_HD Slab slab_at(const Tile& tile, int pixel, int index) const {
    const auto [line, along] = line_pixels_.divide(pixel);
    const int y = tile.y + (goes_down_ ? along : line) * period_.y;
    const int x = tile.x + (goes_down_ ? line : along) * period_.x;
    return {y, x, index, y < image_.height && x < image_.width};
  }

 private:
  using Divisor = nvmatrix::kernel::Divisor;

  ImageShape image_;
  int slabs_per_tile_, tiles_per_class_ = 0, class_pixels_ = 0;
  bool goes_down_;  // the pixels of a class are taken column by column
  Extent period_;
  Divisor slabs_per_pixel_, line_pixels_, classes_across_, classes_;
};

}  // namespace cudaconv
