// The export that the response normalisations share.
#pragma once

#include "convnet/layers/onnx_builder.h"

namespace convnet {

/// x / (min_div + the squares, convolved with `window`) ^ power.
inline OnnxValue divide_by_norm(OnnxBuilder& onnx, const OnnxValue& x, const OnnxConstant& window,
                                std::vector<OnnxAttribute> convolution, double min_div, double power) {
  const OnnxValue sums = onnx.add("Conv", {onnx.add("Mul", {x, x}), window}, std::move(convolution));
  return onnx.add("Mul", {x, onnx.add("Pow", {onnx.shift(sums, min_div), -power})});
}

}  // namespace convnet
