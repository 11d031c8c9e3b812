#include "convnet/layers/layer_pass.h"
#include "convnet/layers/norm_keys.h"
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
