#include "convnet/layers/neuron.h"

#include <algorithm>

#include "convnet/config/text.h"
#include "convnet/kernels/pointwise.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/layers/registry.h"
#include "convnet/ops/pointwise.h"
#include "cudaconv/neurons/registry.h"

namespace convnet {
namespace {

using Kind = cudaconv::Neuron::Kind;

cudaconv::Neuron read_neuron(const Options& options) {
  const std::string text = options.has("neuron") ? options.text("neuron") : "";
  const std::optional<Call> call = parse_call(text);
  const auto form = std::ranges::find(neuron_forms(), call ? call->name : "", &NeuronForm::name);
  if (!call || form == neuron_forms().end()) {
    std::vector<std::string> usages;
    for (const NeuronForm& known : neuron_forms()) usages.push_back(known.usage());
    options.fail("neuron", "unknown neuron '", text, "'; the neurons are ", join(usages));
  }
  std::vector<double> values;
  for (const std::string& item : call->arguments.empty() ? std::vector<std::string>{} : split(call->arguments, ',')) {
    const std::optional<double> value = parse_real(item);
    if (!value) options.fail("neuron", "neuron='", text, "': '", item, "' is not a number");
    values.push_back(*value);
  }
  if (std::ssize(values) != form->parameters)
    options.fail("neuron", "neuron='", text, "': write it as ", form->usage());
  values.resize(2);
  if (values[0] == 0 && (form->kind == Kind::kTanh || form->kind == Kind::kDoubleRelu)) {
    options.fail("neuron", "neuron='", text, "': its first number must not be 0");
  }
  return {form->kind, values[0], values[1]};
}

// With dy, it gives the gradient at x.
struct NoisyRelu {
  static constexpr const char* kName = "noisy_relu";

  RandomSource random;
  In x, dy;
  Out result;

  Operands operands() const { return {x, dy, random.clock, result}; }
  void run(const Launch& on) const { noisy_relu(on.context, on[x], on.optional(dy), random.key(on), on[result]); }
};

}  // namespace

const std::vector<NeuronForm>& neuron_forms() {
  static const std::vector<NeuronForm> forms = [] {
    std::vector<NeuronForm> all(cudaconv::registered_neurons().begin(), cudaconv::registered_neurons().end());
    std::ranges::sort(all, {}, &NeuronForm::kind);
    all.insert(
        std::ranges::find(all, Kind::kRelu, &NeuronForm::kind) + 1,
        {"nrelu", Kind::kRelu, 0, "max(0, x), in training with normal noise of variance logistic(x) added to x"});
    return all;
  }();
  return forms;
}

NeuronLayer::NeuronLayer(const LayerSetup& setup)
    : neuron_(read_neuron(setup.options)), noisy_(lower(setup.options.text("neuron")).starts_with("nrelu")) {
  info_.title = "neuron";
  info_.output = setup.inputs.front().shape;
  info_.output_kind = OutputKind::kWideIfWanted;
  info_.input_kinds = {InputKind::kLikeOutput};
}

void NeuronLayer::add_noisy(LayerPass& pass, Tensor x, Tensor dy, Target result) {
  pass.add_overwriting("noisy", result, [&](Tensor written) { return NoisyRelu{pass.random(""), x, dy, written}; });
}

void NeuronLayer::forward(LayerPass& pass) const {
  if (noisy_ && pass.training()) return add_noisy(pass, pass.input(0), {}, {pass.output()});
  pass.add("forward", op::Pointwise{pass.input(0), step::Neuron{neuron_}, pass.output()});
}

void NeuronLayer::backward(LayerPass& pass) const {
  if (noisy_) return add_noisy(pass, pass.as(pass.input(0), pass.storage()), pass.output_grad(), pass.input_grad(0));
  const Tensor saved = pass.as(neuron_.gradient_needs_input() ? pass.input(0) : pass.output(), pass.storage());
  pass.add("backward", op::Pointwise{pass.output_grad(), step::NeuronGrad{neuron_, saved}, pass.input_grad(0)});
}

OnnxValue NeuronLayer::to_onnx(OnnxBuilder& onnx) const {
  std::optional<OnnxValue> y;
  cudaconv::neurons::Registry::with<double>(neuron_.kind, {neuron_.a, neuron_.b}, [&](const auto& function) {
    if constexpr (requires { function.to_onnx(onnx, onnx.input()); }) y = function.to_onnx(onnx, onnx.input());
  });
  if (!y) onnx.refuse(concat("the neuron ", cudaconv::form_of(neuron_.kind).name));
  return *y;
}

LayerTypes neuron_types() {
  return {{"neuron",
           "Applies a neuron to each value.",
           1,
           1,
           {Key::text("neuron", "one of the neurons")},
           make_layer<NeuronLayer>}};
}

}  // namespace convnet
