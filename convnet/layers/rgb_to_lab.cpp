#include "convnet/kernels/pointwise.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/registry.h"

namespace convnet {
namespace {

// With dy, it gives the gradient at x.
struct RgbToLab {
  static constexpr const char* kName = "rgb_to_lab";

  bool centred;
  In x, dy;
  Out result;

  Operands operands() const { return {x, dy, result}; }
  void run(const Launch& on) const { rgb_to_lab(on.context, on[x], on.optional(dy), centred, on[result]); }
};

class RgbToLabLayer final : public Layer {
 public:
  explicit RgbToLabLayer(const LayerSetup& setup) : centred_(setup.options.flag("center")) {
    info_.title = "RGB --> LAB";
    info_.output = {setup.image_of(0, 3)};
  }

  void forward(LayerPass& pass) const override {
    pass.add("forward", RgbToLab{centred_, pass.input(0), {}, pass.output()});
  }

  void backward(LayerPass& pass) const override {
    pass.add_overwriting("backward", pass.input_grad(0),
                         [&](Tensor dx) { return RgbToLab{centred_, pass.input(0), pass.output_grad(), dx}; });
  }

 private:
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
