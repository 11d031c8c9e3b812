// Sliding windows in ONNX. Runtimes disagree about its ceil_mode, so windows that overhang are given explicit padding.
#pragma once

#include "convnet/layers/onnx_builder.h"

namespace convnet {

inline constexpr const char* kEmptyWindow = "a window that lies wholly outside the image";

struct OnnxWindows {
  /// For the windows that give the layer's output. The first starts at `start`, which may be negative.
  static OnnxWindows over(OnnxBuilder& onnx, const OnnxValue& image, Extent start, Extent kernel, Extent stride);

  /// Those that Conv and the pools share, and `own`.
  std::vector<OnnxAttribute> attributes(std::vector<OnnxAttribute> own = {}) const;

  OnnxValue covered;  // the part of the image that they read
  Dims pads;          // top, left, bottom and right
  Extent kernel, stride;
};

}  // namespace convnet
