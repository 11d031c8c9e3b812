#include "convnet/layers/onnx_windows.h"

#include <algorithm>

namespace convnet {
namespace {

struct Cover {
  int begin, length;
  Index before, after;
};

Cover cover_axis(const OnnxBuilder& onnx, Index length, Index start, Index size, Index stride, Index count) {
  const Index end = start + (count - 1) * stride + size;
  // ONNX leaves out a remainder of less than a step by itself.
  const Index kept_end = end > length - stride ? length : end;
  const Index begin = std::max<Index>(start, 0);
  if (kept_end <= begin) onnx.refuse(kEmptyWindow);
  // Equal padding on both sides is what runtimes have fast paths for.
  const Index before = begin - start;
  const Index spare = kept_end + before - end;
  const Index after = spare >= 0 && spare < stride ? before : std::max<Index>(end - kept_end, 0);
  return {static_cast<int>(begin), static_cast<int>(kept_end - begin), before, after};
}

}  // namespace

OnnxWindows OnnxWindows::over(OnnxBuilder& onnx, const OnnxValue& image, Extent start, Extent kernel, Extent stride) {
  const Dims output = onnx.output_shape();
  const Cover y = cover_axis(onnx, image.shape.at(1), start.y, kernel.y, stride.y, output.at(1));
  const Cover x = cover_axis(onnx, image.shape.at(2), start.x, kernel.x, stride.x, output.at(2));
  return {onnx.crop(image, {y.begin, x.begin}, {y.length, x.length}),
          {y.before, x.before, y.after, x.after},
          kernel,
          stride};
}

std::vector<OnnxAttribute> OnnxWindows::attributes(std::vector<OnnxAttribute> own) const {
  own.push_back({"kernel_shape", Dims{kernel.y, kernel.x}});
  own.push_back({"strides", Dims{stride.y, stride.x}});
  own.push_back({"pads", pads});
  return own;
}

}  // namespace convnet
