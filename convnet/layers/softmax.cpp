#include "convnet/kernels/softmax.h"

#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/layers/registry.h"

namespace convnet {
namespace {

struct Softmax {
  static constexpr const char* kName = "softmax";

  In logits;
  Out probabilities;

  Operands operands() const { return {logits, probabilities}; }
  void run(const Launch& on) const { softmax(on.context, on[logits], on[probabilities]); }
};

struct SoftmaxGrad {
  static constexpr const char* kName = "softmax_grad";

  In probabilities, dy;
  Target dx;

  Operands operands() const { return {probabilities, dy, dx}; }
  void run(const Launch& on) const { softmax_backward(on.context, on[probabilities], on[dy], on[dx], dx.accumulate); }
};

class SoftmaxLayer final : public Layer {
 public:
  explicit SoftmaxLayer(const LayerSetup& setup) {
    info_.title = "softmax";
    info_.output = setup.inputs.front().shape;
    info_.output_kind = OutputKind::kWide;
    info_.input_kinds = {InputKind::kWide};
  }

  void forward(LayerPass& pass) const override { pass.add("forward", Softmax{pass.input(0), pass.output()}); }

  // The costs that take a softmax send their gradient straight to its input; this serves any other consumer.
  void backward(LayerPass& pass) const override {
    pass.add("backward", SoftmaxGrad{pass.output(), pass.output_grad(), pass.input_grad(0)});
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    return onnx.add("Softmax", {onnx.flat_input()}, {{"axis", 1}});
  }
};

}  // namespace

LayerTypes softmax_types() {
  return {{"softmax", "Turns all the values of a case into probabilities.", 1, 1, {}, make_layer<SoftmaxLayer>}};
}

}  // namespace convnet
