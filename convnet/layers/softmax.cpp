#include "convnet/kernels/softmax.h"

#include "convnet/layers/registry.h"
#include "convnet/plan/layer_pass.h"

namespace convnet {
namespace {

class SoftmaxLayer final : public Layer {
 public:
  explicit SoftmaxLayer(const LayerSetup& setup) {
    info_.title = "softmax";
    info_.output = setup.inputs.front().shape;
    info_.output_kind = OutputKind::kWide;
    info_.input_kinds = {InputKind::kWide};
  }

  void forward(LayerPass& pass) const override {
    pass.add("forward", {pass.output()}, {pass.input(0)},
             [](const OpCall& op) { softmax(op.context, op.in(0), op.out()); })
        .has_epilogue = false;
  }

  // The costs that take a softmax send their gradient straight to its input; this serves any other consumer.
  void backward(LayerPass& pass) const override {
    pass.add("backward", pass.input_grad(0), {pass.output(), pass.output_grad()},
             [](const OpCall& op) { softmax_backward(op.context, op.in(0), op.in(1), op.out(), op.accumulates()); })
        .has_epilogue = false;
  }
};

}  // namespace

LayerTypes softmax_types() {
  return {{"softmax", "Turns all the values of a case into probabilities.", 1, 1, {}, make_layer<SoftmaxLayer>}};
}

}  // namespace convnet
