// MobileNetV3's neuron: a SiLU whose logistic is made of straight lines.
#pragma once

#include "cudaconv/neurons/function.h"

namespace cudaconv::neurons {

template <class T>
struct HardSwish : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"hardswish", Kind::kHardSwish, 0, "x * min(1, max(0, x / 6 + 1 / 2))"};

  NVMATRIX_HD R value(R x) const { return x * smaller(rectify(x + 3), R{6}) * (R{1} / 6); }
  NVMATRIX_HD R gradient(R s, R dy) const { return s <= -3 ? 0 : s >= 3 ? dy : dy * (s * (R{1} / 3) + R{0.5}); }
  auto to_onnx(auto& onnx, const auto& x) const { return onnx.add("HardSwish", {x}); }
};

}  // namespace cudaconv::neurons
