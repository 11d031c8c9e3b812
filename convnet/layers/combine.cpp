// The layers that join several inputs: eltsum, eltmax, concat and pass.
#include <algorithm>

#include "convnet/kernels/pointwise.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/layers/registry.h"
#include "convnet/ops/matrix.h"

namespace convnet {
namespace {

struct MaxGrad {
  static constexpr const char* kName = "max_grad";

  In x, y, dy;
  Out dx;

  Operands operands() const { return {x, y, dy, dx}; }
  void run(const Launch& on) const { where_equal(on.context, on[x], on[y], on[dy], on[dx]); }
};

// They stay in float32 on the way to a cost, where targets and predictions are often subtracted.
class JoiningLayer : public Layer {
 protected:
  JoiningLayer(const LayerSetup& setup, std::string title) {
    info_.title = std::move(title);
    info_.output = setup.inputs.front().shape;
    info_.output_kind = OutputKind::kWideIfWanted;
    info_.input_kinds.assign(setup.inputs.size(), InputKind::kLikeOutput);
  }

  int input_count() const { return static_cast<int>(info_.input_kinds.size()); }
};

class SumLayer final : public JoiningLayer {
 public:
  explicit SumLayer(const LayerSetup& setup) : JoiningLayer(setup, "elementwise sum"), coefficients_(input_count(), 1) {
    setup.require_equal_sizes();
    if (!setup.options.has("coeffs")) return;
    if (setup.options.count("coeffs") < input_count()) {
      setup.options.fail("coeffs", "coeffs has ", setup.options.count("coeffs"), " values for ", input_count(),
                         " inputs; give one for each input");
    }
    for (int i = 0; i < input_count(); ++i) coefficients_[i] = setup.options.real("coeffs", i);
  }

  void forward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i)
      pass.add_scaled("forward", {pass.output(), i > 0}, pass.input(i), coefficients_[i]);
  }

  void backward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      if (pass.wants_grad(i)) pass.add_scaled("backward", pass.input_grad(i), pass.output_grad(), coefficients_[i]);
    }
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    std::vector<OnnxValue> terms(input_count());
    for (int i = 0; i < input_count(); ++i)
      terms[i] = onnx.scale(onnx.reshape(onnx.input(i), onnx.output_shape()), coefficients_[i]);
    return onnx.sum(terms);
  }

 private:
  std::vector<double> coefficients_;
};

class MaxLayer final : public JoiningLayer {
 public:
  explicit MaxLayer(const LayerSetup& setup) : JoiningLayer(setup, "elementwise max") { setup.require_equal_sizes(); }

  void forward(LayerPass& pass) const override {
    Tensor so_far = pass.input(0);
    for (int i = 1; i < input_count(); ++i) {
      const Tensor result = i + 1 == input_count() ? pass.output() : pass.temporary_like(so_far);
      pass.add("forward", op::Binary{nvmatrix::Binary::kMax, so_far, pass.input(i), result});
      so_far = result;
    }
  }

  void backward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      if (!pass.wants_grad(i)) continue;
      const Tensor x = pass.as(pass.input(i), pass.storage());
      const Tensor y = pass.as(pass.output(), pass.storage());
      pass.add_overwriting("backward", pass.input_grad(i),
                           [&](Tensor dx) { return MaxGrad{x, y, pass.output_grad(), dx}; });
    }
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    std::vector<OnnxOperand> inputs(input_count());
    for (int i = 0; i < input_count(); ++i) inputs[i] = onnx.reshape(onnx.input(i), onnx.output_shape());
    return onnx.add("Max", inputs);
  }
};

class ConcatLayer final : public JoiningLayer {
 public:
  ConcatLayer(const LayerSetup& setup, bool is_pass)
      : JoiningLayer(setup, is_pass ? "pass-through" : "concatenation"), starts_{0} {
    for (const LayerSetup::Input& input : setup.inputs) starts_.push_back(starts_.back() + input.shape.size());
    const ImageShape first = info_.output.image;
    const bool stacks_channels = std::ranges::all_of(setup.inputs, [&](const LayerSetup::Input& input) {
      return !input.shape.is_flat && input.shape.image.height == first.height && input.shape.image.width == first.width;
    });
    const int size = setup.checked_size(starts_.back());
    info_.output =
        stacks_channels ? Shape{{size / first.height / first.width, first.height, first.width}} : Shape::flat(size);
  }

  void forward(LayerPass& pass) const override {
    op::Concat joined{{}, pass.output()};
    for (int i = 0; i < input_count(); ++i) joined.parts.emplace_back(pass.input(i));
    pass.add("forward", std::move(joined));
  }

  void backward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      if (!pass.wants_grad(i)) continue;
      const Tensor part = pass.tensors().add_view(pass.output_grad(), starts_[i], starts_[i + 1] - starts_[i]);
      pass.add_scaled("backward", pass.input_grad(i), part, 1);
    }
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    std::vector<OnnxOperand> parts(input_count());
    for (int i = 0; i < input_count(); ++i) parts[i] = info_.output.is_flat ? onnx.flat_input(i) : onnx.input(i);
    return onnx.add("Concat", parts, {{"axis", 1}}, onnx.output_shape());
  }

 private:
  std::vector<Index> starts_;
};

}  // namespace

LayerTypes combine_types() {
  return {{"eltsum",
           "A weighted sum of inputs of one size.",
           1,
           kMaxLayerInputs,
           {Key::real("coeffs", "each input's weight; by default all are 1")
                .list()
                .parameter()
                .otherwise("")
                .in_v1_definition("coeffs", false)},
           make_layer<SumLayer>},
          {"eltmax",
           "The maximum of inputs of one size. Every input that equals it gets the gradient.",
           2,
           kMaxLayerInputs,
           {},
           make_layer<MaxLayer>},
          {"concat",
           "Its inputs one after another, which for images of one size stacks their channels.",
           1,
           kMaxLayerInputs,
           {},
           make_layer<ConcatLayer, false>},
          {"pass", "The same as `concat`.", 1, kMaxLayerInputs, {}, make_layer<ConcatLayer, true>}};
}

}  // namespace convnet
