#include "cudaconv/cross_map_norm.h"

#include "convnet/layers/norm_keys.h"
#include "convnet/layers/registry.h"
#include "convnet/plan/layer_pass.h"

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
    pass.add("forward", {pass.output()}, {pass.input(0)},
             [norm = norm_](const OpCall& op) {
               cudaconv::cross_map_norm_forward(op.context, norm, op.in(0), op.output());
             })
        .meaning = meaning::Norm{norm_};
  }

  void backward(LayerPass& pass) const override {
    pass.add("backward", pass.input_grad(0), {pass.input(0), pass.output_grad()},
             [norm = norm_](const OpCall& op) {
               cudaconv::cross_map_norm_backward(op.context, norm, op.in(0), op.in(1), op.output());
             })
        .meaning = meaning::NormGrad{norm_};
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
