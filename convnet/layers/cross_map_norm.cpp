#include <algorithm>

#include "convnet/layers/layer_pass.h"
#include "convnet/layers/norm_keys.h"
#include "convnet/layers/onnx_norm.h"
#include "convnet/layers/registry.h"
#include "convnet/ops/response_norm.h"

namespace convnet {
namespace {

class CrossMapNormLayer final : public Layer {
 public:
  explicit CrossMapNormLayer(const LayerSetup& setup)
      : norm_{.image = setup.image(),
              .size = setup.options.integer("size"),
              .blocked = setup.options.flag("blocked"),
              .scale = setup.options.real("scale") / setup.options.integer("size"),
              .power = setup.options.real("pow"),
              .min_div = setup.options.real("minDiv")} {
    info_.title = "cross-map response-normalization";
    info_.output = {norm_.image};
  }

  void forward(LayerPass& pass) const override {
    pass.add("forward", op::ResponseNorm{norm_, pass.input(0), pass.output()});
  }

  void backward(LayerPass& pass) const override {
    pass.add("backward", op::ResponseNormGrad{norm_, pass.input(0), pass.output_grad(), pass.input_grad(0)});
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    const OnnxValue x = onnx.image_input(norm_.image);
    const Index size = norm_.size;
    // LRN puts the longer half of an even window on the other side, and ONNX Runtime takes only positive numbers.
    if (size % 2 == 1 && !norm_.blocked && norm_.scale > 0 && norm_.power > 0 && norm_.min_div > 0) {
      return onnx.add(
          "LRN", {x},
          {{"size", size}, {"alpha", norm_.scale * norm_.size}, {"beta", norm_.power}, {"bias", norm_.min_div}});
    }
    const Index channels = norm_.image.channels;
    std::vector<float> band(channels * channels);
    for (Index to = 0; to < channels; ++to) {
      const Index first = norm_.blocked ? to / size * size : to - size / 2;
      for (Index from = std::max<Index>(first, 0); from < std::min(first + size, channels); ++from)
        band[to * channels + from] = static_cast<float>(norm_.scale);
    }
    return divide_by_norm(onnx, x, {{channels, channels, 1, 1}, std::move(band)}, {}, norm_.min_div, norm_.power);
  }

 private:
  cudaconv::CrossMapNorm norm_;
};

}  // namespace

LayerTypes cross_map_norm_types() {
  return {{"cmrnorm",
           "Divides each value by (minDiv + scale / size * the sum of squares over neighbouring channels) ^ pow.", 1, 1,
           norm_keys("the channels in a window") +
               Keys{Key::flag("blocked", "windows are fixed blocks, and not centred").otherwise("false")},
           make_layer<CrossMapNormLayer>}};
}

}  // namespace convnet
