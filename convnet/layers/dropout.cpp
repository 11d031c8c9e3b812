// dropout scales up what it keeps in training; dropout2 scales everything down in tests instead.
#include "cudaconv/dropout.h"

#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/layers/registry.h"

namespace convnet {
namespace {

struct Dropout {
  static constexpr const char* kName = "dropout";

  double keep, scale;
  RandomSource random;
  In x;
  Result y;

  Operands operands() const { return {x, random.clock, y}; }
  static Slots epilogue(Backend /*backend*/) { return output_slots(); }
  void run(const Launch& on) const { cudaconv::dropout(on.context, on[x], keep, scale, random.key(on), on.output(y)); }
};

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

  OnnxValue to_onnx(OnnxBuilder& onnx) const override { return onnx.scale(onnx.input(), test_scale()); }

 private:
  double test_scale() const { return scales_in_training_ ? 1 : keep_; }

  void apply(LayerPass& pass, const char* label, Tensor from, Target to) const {
    if (pass.training() && enabled_) {
      pass.add(label, Dropout{keep_, scales_in_training_ ? 1 / keep_ : 1, pass.random(""), from, to});
    } else {
      pass.add_scaled(label, to, from, test_scale());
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
