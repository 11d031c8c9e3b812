// Resizes a box of each of many RGB images, which differ in size, with a bicubic filter that widens as it shrinks.
// As in Pillow, rows are resized first and rounded to bytes, and then columns, so the two agree to about one level.
#pragma once

#include "convnet/errors.h"

namespace convnet {

/// In pixels from the image's top left corner.
struct ImageBox {
  float left, top, right, bottom;
};

struct BoxResize {
  const std::uint8_t* pixels;  // channels innermost
  Index pitch;                 // bytes from one row to the next
  Extent size;
  ImageBox box;
  std::uint32_t* narrowed;  // scratch: size.y rows of the result's width
  std::uint8_t* result;     // channels outermost
};

/// `images` and all that it points at are on the context's device. A result of one channel is the grey of the three.
void resize_boxes(Context& context, const BoxResize* images, Index count, ImageShape result);

}  // namespace convnet
