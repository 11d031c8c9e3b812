#include "convnet/kernels/pointwise.h"
#include "convnet/layers/registry.h"
#include "convnet/plan/layer_pass.h"

namespace convnet {
namespace {

class RgbToLabLayer final : public Layer {
 public:
  explicit RgbToLabLayer(const LayerSetup& setup) : centred_(setup.options.flag("center")) {
    info_.title = "RGB --> LAB";
    info_.output = {setup.image_of(0, 3)};
  }

  void forward(LayerPass& pass) const override {
    pass.add_overwriting("forward", {pass.output()}, {pass.input(0), {}}, convert());
  }

  void backward(LayerPass& pass) const override {
    pass.add_overwriting("backward", pass.input_grad(0), {pass.input(0), pass.output_grad()}, convert());
  }

 private:
  LayerPass::Run convert() const {
    return [centred = centred_](const OpCall& op) {
      rgb_to_lab(op.context, op.in(0), op.optional_in(1), centred, op.out());
    };
  }

  bool centred_;
};

}  // namespace

LayerTypes rgb_to_lab_types() {
  return {{"rgb2lab",
           "From RGB between 0 and 1 to L*a*b*, with no gamma and no white point.",
           1,
           1,
           {Key::flag("center", "subtracts 50 from L").otherwise("false"), Key::unused("channels", "always 3")},
           make_layer<RgbToLabLayer>}};
}

}  // namespace convnet
