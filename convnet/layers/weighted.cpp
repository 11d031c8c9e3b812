#include "convnet/layers/weighted.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "convnet/config/text.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/ops/matrix.h"

namespace convnet {

namespace {

Optimizer read_optimizer(const Options& options, const std::string& name, double momentum, double decay) {
  constexpr std::array kNames = {"sgd", "nesterov", "adamw", "muon"};
  const auto kind = static_cast<Optimizer::Kind>(std::ranges::find(kNames, options.text(name)) - kNames.begin());
  if (kind == Optimizer::Kind::kAdamW && (momentum < 0 || momentum >= 1 || options.real("beta2") >= 1)) {
    options.fail(name, "adamw needs a momentum and a beta2 from 0 to below 1");
  }
  return {.kind = kind, .momentum = momentum, .decay = std::max(0.0, decay), .beta2 = options.real("beta2")};
}

Schedule read_rate(const Options& options, const std::string& name, int input = 0) {
  return options.flag("frozen") ? Schedule() : options.schedule(name, input);
}

void read_start(const Options& options, int input, Index fan_in, ParameterSpec& weights) {
  const std::string& name = options.text("init");
  const double unit = 1 / std::sqrt(static_cast<double>(fan_in));
  weights.initial = name == "normal" ? options.real("initW", input) : name == "he" ? std::numbers::sqrt2 * unit : unit;
  if (name == "uniform") weights.start = Start::kUniform;
  if (name == "identity") weights.start = Start::kIdentity;
  if (name == "whiten") weights.start = Start::kWhitening;
}

}  // namespace

Keys vector_keys() {
  return {
      Key::schedule("epsB", "the biases' learning rate").parameter().otherwise("0.01").required_in(kOld),
      Key::real("momB", "the biases' momentum").parameter().otherwise("0.9").required_in(kOld),
      Key::real("wcB", "the biases' L2 decay").from(0).parameter().otherwise("0").only_in(kV3),
      Key::choice("optB", {"sgd", "nesterov", "adamw"}, "the biases' optimiser").otherwise("sgd").only_in(kV3),
      Key::real("beta2", "for adamw, the share of the mean square that a step keeps; the momentum is beta1")
          .range(0, 1)
          .parameter()
          .otherwise("0.999")
          .only_in(kV3),
      Key::flag("frozen", "if true, training changes nothing in the layer").parameter().otherwise("false").only_in(kV3),
      Key::integer("updatePeriod",
                   "the passes whose gradients are summed for one update; 0 updates as often as possible")
          .range(0, 1e6)
          .parameter()
          .otherwise("0")
          .only_in(kV2 | kV3)};
}

ParameterSpec read_vector(const Options& options, std::string name, Index rows, Index cols, double initial) {
  ParameterSpec vector;
  vector.name = std::move(name);
  vector.is_bias = true;
  vector.rows = rows;
  vector.cols = cols;
  vector.initial = initial;
  vector.rate = read_rate(options, "epsB");
  vector.optimizer = read_optimizer(options, "optB", options.real("momB"), options.real("wcB"));
  vector.update_period = options.integer("updatePeriod");
  return vector;
}

Keys WeightedLayer::keys() {
  const Keys own = {
      Key::choice("init", {"normal", "he", "uniform", "identity", "whiten"}, "how the weights start: see configs.md")
          .otherwise("normal")
          .only_in(kV3),
      Key::flag("biases", "whether the layer has biases").otherwise("true").only_in(kV3),
      Key::choice("optW", {"sgd", "nesterov", "adamw", "muon"}, "the weights' optimiser").otherwise("sgd").only_in(kV3),
      Key::integer("muonRounds", "for muon, the rounds of its iteration")
          .range(1, 20)
          .parameter()
          .otherwise("5")
          .only_in(kV3),
      Key::real("muonNorm",
                "for muon, the root mean square that the filters' norms are set to before each step; 0 for none")
          .from(0)
          .parameter()
          .otherwise("0")
          .only_in(kV3),
      Key::real("initW", "the deviation of the normal numbers that the weights start as").per_input().otherwise("0.01"),
      Key::real("initB", "the value that the biases start as").otherwise("0"),
      Key::text("initWFunc", "a Python function, `module.name` or `module.name(a,b)`, that makes the weights instead")
          .otherwise(""),
      Key::text("initBFunc", "the same for the biases").otherwise(""),
      Key::text("weightSource", "`layer` or `layer[i]` to share that matrix, or nothing for one of its own")
          .per_input()
          .otherwise(""),
      Key::choice("sharedRate", {"own", "owner"},
                  "what scales this layer's part of a gradient that is shared or summed over steps: its own rate at "
                  "that step, or the owner's at the update")
          .otherwise("own")
          .only_in(kV3),
      Key::schedule("epsW", "the weights' learning rate; 0 freezes them")
          .per_input()
          .parameter()
          .otherwise("0.01")
          .required_in(kOld),
      Key::real("momW", "the weights' momentum").per_input().parameter().otherwise("0.9").required_in(kOld),
      Key::real("wc", "the weights' L2 decay").per_input().parameter().otherwise("0"),
      Key::real("wball",
                "the L2 norm that each filter or unit is set to after an update (for `local`, its limit); 0 for none")
          .per_input()
          .parameter()
          .otherwise("0")
          .only_in(kV2 | kV3),
      Key::unused("superEps", "no effect").parameter().only_in(kV2),
      Key::unused("superMom", "no effect").parameter().only_in(kV2)};
  return own + vector_keys();
}

std::pair<std::string, int> weight_source(const LayerSetup& setup, int input) {
  if (!setup.options.has("weightSource")) return {"", 0};
  const std::string& text = setup.options.text("weightSource", input);
  const std::optional<Call> call = parse_call(text);
  const std::optional<Index> index = call && !call->arguments.empty() ? parse_integer(call->arguments) : 0;
  if (!call || !index || *index < 0 || *index >= kMaxLayerInputs) {
    setup.options.fail("weightSource", "weightSource='", text, "': expected 'layer' or 'layer[0]'");
  }
  return {std::string(trim(std::string_view(text).substr(0, text.find('[')))), static_cast<int>(*index)};
}

ParameterSpec& WeightedLayer::add_weights(const LayerSetup& setup, Index rows, Index cols,
                                          const cudaconv::ConvShape* conv) {
  const Options& options = setup.options;
  const int input = input_count_++;
  if (rows > kMaxParameterSize / cols) {
    setup.spec.fail_at("", "its ", rows, 'x', cols, " weights are past the limit of ", kMaxParameterSize,
                       " in one matrix");
  }
  ParameterSpec& weights = info_.parameters.emplace_back();
  weights.name = concat("weights.", input);
  weights.rows = rows;
  weights.cols = cols;
  if (conv != nullptr && !conv->local) weights.conv = *conv;
  read_start(options, input, conv != nullptr ? conv->bank_rows() : rows, weights);
  if (weights.start == Start::kIdentity || weights.start == Start::kWhitening) {
    if (!weights.conv || conv->groups > 1)
      options.fail("init", "init=", options.text("init"), " is for a conv layer without groups");
    constexpr Index kMostWhitenedRows = 512;
    if (weights.start == Start::kWhitening && (cols != 2 * rows || rows > kMostWhitenedRows)) {
      options.fail("init", "init=whiten needs two filters for each of a window's values, which may be up to ",
                   kMostWhitenedRows, "; there are ", cols, " filters and ", rows, " values");
    }
  }
  weights.init_function = options.has("initWFunc") ? options.text("initWFunc") : "";
  std::tie(weights.source_layer, weights.source_index) = weight_source(setup, input);
  weights.rate = read_rate(options, "epsW", input);
  weights.optimizer = read_optimizer(options, "optW", options.real("momW", input), options.real("wc", input));
  weights.optimizer.muon_rounds = options.integer("muonRounds");
  weights.optimizer.muon_norm = options.real("muonNorm");
  weights.takes_owners_rate = options.text("sharedRate") == "owner";
  weights.update_period = options.integer("updatePeriod");
  weights.constraint.bank_rows = rows;
  weights.constraint.ball = std::max(0.0, options.real("wball", input));
  return weights;
}

void WeightedLayer::add_biases(const LayerSetup& setup, Index rows, Index cols) {
  const Options& options = setup.options;
  if (!options.flag("biases")) return;
  info_.parameters.push_back(read_vector(options, "biases", rows, cols, options.real("initB")));
  info_.parameters.back().init_function = options.has("initBFunc") ? options.text("initBFunc") : "";
}

Tensor WeightedLayer::biases(const LayerPass& pass) const {
  return has_biases() ? pass.parameter(input_count_) : Tensor{};
}

void WeightedLayer::bias_backward(LayerPass& pass) const {
  if (!has_biases() || !pass.learns(input_count_)) return;
  pass.add_parameter_grad("bias_grad", input_count_,
                          [&](Target sums) { return op::SumRows{pass.output_grad(), sums}; });
}

OnnxValue WeightedLayer::sum_with_biases(OnnxBuilder& onnx, const std::vector<OnnxValue>& terms) const {
  OnnxValue total = onnx.sum(terms);
  if (!has_biases()) return total;
  const ParameterSpec& spec = info_.parameters[input_count_];
  const Dims shape = spec.rows * spec.cols == total.size() ? total.shape : Dims{total.shape[0], 1, 1};
  return onnx.add("Add", {total, onnx.parameter(input_count_, shape)});
}

}  // namespace convnet
