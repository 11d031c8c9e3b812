#include "convnet/layers/neuron.h"

#include <algorithm>
#include <array>

#include "convnet/config/text.h"
#include "convnet/kernels/pointwise.h"
#include "convnet/layers/registry.h"
#include "convnet/plan/layer_pass.h"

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

}  // namespace

std::string NeuronForm::usage() const { return concat(name, std::array{"", "[a]", "[a,b]"}.at(parameters)); }

const std::vector<NeuronForm>& neuron_forms() {
  static const std::vector<NeuronForm> forms = {
      {"ident", Kind::kIdent, 0, "x"},
      {"logistic", Kind::kLogistic, 0, "1 / (1 + exp(-x))"},
      {"relu", Kind::kRelu, 0, "max(0, x)"},
      {"nrelu", Kind::kRelu, 0, "max(0, x), in training with normal noise of variance logistic(x) added to x"},
      {"brelu", Kind::kBoundedRelu, 1, "min(a, max(0, x))"},
      {"softrelu", Kind::kSoftRelu, 0, "log(1 + exp(x)), and x above 4"},
      {"abs", Kind::kAbs, 0, "abs(x)"},
      {"square", Kind::kSquare, 0, "x ^ 2"},
      {"sqrt", Kind::kSqrt, 0, "sqrt(x)"},
      {"tanh", Kind::kTanh, 2, "a * tanh(b * x)"},
      {"linear", Kind::kLinear, 2, "a * x + b"},
      {"log", Kind::kLog, 1, "log(a + x)"},
      {"drelu", Kind::kDoubleRelu, 1, "x - a * tanh(x / a)"},
      {"leaky", Kind::kLeakyRelu, 1, "x above 0, and a * x below"},
      {"silu", Kind::kSilu, 0, "x * logistic(x)"},
      {"gelu", Kind::kGelu, 0, "x * (1 + erf(x / sqrt(2))) / 2"}};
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
  const RandomSource random = pass.random();
  pass.add_overwriting("noisy", result, {x, dy, random.clock}, [random](const OpCall& op) {
    noisy_relu(op.context, op.in(0), op.optional_in(1), random.key(op.in(2)), op.out());
  });
}

void NeuronLayer::forward(LayerPass& pass) const {
  if (noisy_ && pass.training()) return add_noisy(pass, pass.input(0), {}, {pass.output()});
  Op& added = pass.add("forward", {pass.output()}, {pass.input(0)}, [neuron = neuron_](const OpCall& op) {
    cudaconv::neuron_forward(op.context, neuron, op.in(0), op.output());
  });
  added.meaning = meaning::Neuron{neuron_};
}

void NeuronLayer::backward(LayerPass& pass) const {
  if (noisy_) return add_noisy(pass, pass.as(pass.input(0), pass.storage()), pass.output_grad(), pass.input_grad(0));
  const Tensor saved = pass.as(neuron_.gradient_needs_input() ? pass.input(0) : pass.output(), pass.storage());
  Op& added =
      pass.add("backward", pass.input_grad(0), {pass.output_grad(), saved}, [neuron = neuron_](const OpCall& op) {
        cudaconv::neuron_backward(op.context, neuron, op.in(1), op.in(0), op.output());
      });
  added.meaning = meaning::NeuronGrad{neuron_};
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
