// fc, and sfc, which cuts its inputs and its outputs into parts and connects each part only to its own.
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/layers/registry.h"
#include "convnet/layers/weighted.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/pointwise.h"

namespace convnet {
namespace {

class FcLayer final : public WeightedLayer {
 public:
  FcLayer(const LayerSetup& setup, bool split) : split_(split), parts_(split ? setup.options.integer("parts") : 1) {
    if (!setup.options.has("outputs")) {
      if (setup.classes < 1)
        setup.spec.fail_at("", "with no outputs= it needs the data's number of classes, which is not known");
      setup.spec.settings["outputs"].text = std::to_string(setup.classes);
    }
    const int outputs = setup.options.has("outputs") ? setup.options.integer("outputs") : setup.classes;
    for (const LayerSetup::Input& input : setup.inputs) {
      if (input.shape.size() % parts_ != 0) {
        setup.options.fail("parts", "parts=", parts_, " does not divide the ", input.shape.size(), " values of '",
                           input.spec->name, "'");
      }
      add_weights(setup, input.shape.size(), outputs);
      info_.flops += 2.0 * static_cast<double>(input.shape.size()) * outputs;
    }
    info_.title = split ? "split fully-connected" : "fully-connected";
    info_.output = Shape::flat(setup.checked_size(Index{outputs} * parts_));
    info_.output_kind = OutputKind::kWideIfWanted;
    add_biases(setup, 1, info_.output.size());
  }

  void forward(LayerPass& pass) const override {
    // With a ragged number of units cuBLAS takes a kernel several times slower. So the weights' padding is multiplied
    // too, into rows that are never read.
    const Index units = info_.output.size();
    const Index rows = parts_ == 1 ? NVMatrix::padded_stride(units, pass.storage()) : units;
    const Tensor product = pass.temporary(rows, pass.tensors()[pass.output()].dtype);
    for (int i = 0; i < input_count(); ++i) {
      pass.add(
          "forward",
          op::Gemm{
              .a = pass.parameter(i), .b = pass.input(i), .c = {product, i > 0}, .transpose_a = true, .parts = parts_});
    }
    const Tensor wanted = pass.tensors().add_view(product, 0, units);
    pass.add("bias", op::Pointwise{wanted, step::ScaleShift{.bias = biases(pass)}, pass.output()});
  }

  void backward(LayerPass& pass) const override {
    const Tensor dy = pass.output_grad();
    for (int i = 0; i < input_count(); ++i) {
      if (pass.wants_grad(i))
        pass.add("input_grad", op::Gemm{.a = pass.parameter(i), .b = dy, .c = pass.input_grad(i), .parts = parts_});
      if (!pass.learns(i)) continue;
      pass.add_parameter_grad("weight_grad", i, [&](Target dw) {
        return op::Gemm{.a = pass.input(i), .b = dy, .c = dw, .transpose_b = true, .parts = parts_};
      });
    }
    bias_backward(pass);
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    if (split_) onnx.refuse_type();
    const Index units = info_.output.size();
    std::vector<OnnxValue> terms;
    for (int i = 0; i < input_count(); ++i) {
      const OnnxValue x = onnx.flat_input(i);
      terms.push_back(onnx.add("MatMul", {x, onnx.parameter(i, {x.size(), units})}, {}, {units}));
    }
    return sum_with_biases(onnx, terms);
  }

 private:
  bool split_;
  int parts_;
};

}  // namespace

LayerTypes fc_types() {
  return {
      {"fc", "A fully connected layer. Several inputs have a matrix each, and are summed.", 1, kMaxLayerInputs,
       Keys{Key::integer("outputs", "the number of units; by default the data's classes")
                .from(1)
                .otherwise("")
                .required_in(kOld)} +
           WeightedLayer::keys(),
       make_layer<FcLayer, false>},
      {"sfc", "Cuts each input into equal parts, and connects each part fully to units of its own.", 1, kMaxLayerInputs,
       Keys{Key::integer("outputs", "the units of each part").from(1),
            Key::integer("parts", "the number of parts").from(1)} +
           WeightedLayer::keys(),
       make_layer<FcLayer, true>}};
}

}  // namespace convnet
