// dropout scales up what it keeps in training; dropout2 scales everything down in tests instead.
#include "cudaconv/dropout.h"

#include "convnet/layers/registry.h"
#include "convnet/plan/layer_pass.h"

namespace convnet {
namespace {

class DropoutLayer final : public Layer {
 public:
  DropoutLayer(const LayerSetup& setup, bool scales_in_training)
      : keep_(setup.options.real("keep")),
        enabled_(setup.options.flag("enable")),
        scales_in_training_(scales_in_training) {
    if (scales_in_training && enabled_ && keep_ == 0) setup.options.fail("keep", "keep must be above 0");
    info_.title = scales_in_training ? "dropout" : "dropout2";
    info_.output = setup.inputs.front().shape;
  }

  void forward(LayerPass& pass) const override { apply(pass, "forward", pass.input(0), {pass.output()}); }
  void backward(LayerPass& pass) const override { apply(pass, "backward", pass.output_grad(), pass.input_grad(0)); }

 private:
  void apply(LayerPass& pass, const char* label, Tensor from, Target to) const {
    if (pass.training() && enabled_) {
      const RandomSource random = pass.random();
      pass.add(label, to, {from, random.clock},
               [random, keep = keep_, scale = scales_in_training_ ? 1 / keep_ : 1](const OpCall& op) {
                 cudaconv::dropout(op.context, op.in(0), keep, scale, random.key(op.in(1)), op.output());
               });
    } else {
      pass.add_scaled(label, to, from, scales_in_training_ ? 1 : keep_);
    }
  }

  double keep_;
  bool enabled_;
  bool scales_in_training_;
};

}  // namespace

LayerTypes dropout_types() {
  const Keys keys = {Key::real("keep", "the chance that a value is kept").range(0, 1).parameter().otherwise("0.5"),
                     Key::flag("enable", "if false, training does what tests do").parameter().otherwise("true")};
  return {{"dropout", "Training zeroes values at random and divides the rest by `keep`. Tests change nothing.", 1, 1,
           keys, make_layer<DropoutLayer, true>},
          {"dropout2", "Training zeroes values at random. Tests multiply all by `keep`.", 1, 1, keys,
           make_layer<DropoutLayer, false>}};
}

}  // namespace convnet
