#include "convnet/layers/weighted.h"

#include "convnet/config/text.h"
#include "convnet/plan/layer_pass.h"
#include "nvmatrix/reduce.h"

namespace convnet {

Keys WeightedLayer::keys() {
  return {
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
      Key::schedule("epsB", "the biases' learning rate").parameter().otherwise("0.01").required_in(kOld),
      Key::real("momW", "the weights' momentum").per_input().parameter().otherwise("0.9").required_in(kOld),
      Key::real("momB", "the biases' momentum").parameter().otherwise("0.9").required_in(kOld),
      Key::real("wc", "the weights' L2 decay").per_input().parameter().otherwise("0"),
      Key::real("wball",
                "the L2 norm that each filter or unit is set to after an update (for `local`, its limit); 0 for none")
          .per_input()
          .parameter()
          .otherwise("0")
          .only_in(kV2 | kV3),
      Key::integer("updatePeriod",
                   "the passes whose gradients are summed for one update; 0 updates as often as possible")
          .range(0, 1e6)
          .parameter()
          .otherwise("0")
          .only_in(kV2 | kV3),
      Key::unused("superEps", "no effect").parameter().only_in(kV2),
      Key::unused("superMom", "no effect").parameter().only_in(kV2)};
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

ParameterSpec& WeightedLayer::add_weights(const LayerSetup& setup, Index rows, Index cols) {
  const Options& options = setup.options;
  const auto input = static_cast<int>(info_.parameters.size());
  if (rows > kMaxParameterSize / cols) {
    setup.spec.fail_at("", "its ", rows, 'x', cols, " weights are past the limit of ", kMaxParameterSize,
                       " in one matrix");
  }
  ParameterSpec& weights = info_.parameters.emplace_back();
  weights.name = concat("weights.", input);
  weights.rows = rows;
  weights.cols = cols;
  weights.initial = options.real("initW", input);
  weights.init_function = options.has("initWFunc") ? options.text("initWFunc") : "";
  std::tie(weights.source_layer, weights.source_index) = weight_source(setup, input);
  weights.takes_owners_rate = options.text("sharedRate") == "owner";
  weights.rate = options.schedule("epsW", input);
  weights.momentum = options.real("momW", input);
  weights.decay = std::max(0.0, options.real("wc", input));
  weights.update_period = options.integer("updatePeriod");
  weights.constraint.bank_rows = rows;
  weights.constraint.ball = std::max(0.0, options.real("wball", input));
  return weights;
}

void WeightedLayer::add_biases(const LayerSetup& setup, Index rows, Index cols) {
  const Options& options = setup.options;
  ParameterSpec& biases = info_.parameters.emplace_back();
  biases.name = "biases";
  biases.is_bias = true;
  biases.rows = rows;
  biases.cols = cols;
  biases.initial = options.real("initB");
  biases.init_function = options.has("initBFunc") ? options.text("initBFunc") : "";
  biases.rate = options.schedule("epsB");
  biases.momentum = options.real("momB");
  biases.update_period = options.integer("updatePeriod");
}

void WeightedLayer::bias_backward(LayerPass& pass) const {
  if (!pass.learns(bias_index())) return;
  pass.add_parameter_grad("bias_grad", bias_index(), {pass.output_grad()},
                          [](const OpCall& op) {
                            nvmatrix::reduce_rows(op.context, nvmatrix::Reduction::kSum, op.in(0), op.out(),
                                                  op.accumulates());
                          })
      .meaning = meaning::SumRows{};
}

}  // namespace convnet
