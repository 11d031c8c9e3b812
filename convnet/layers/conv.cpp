// conv and local.
#include "convnet/ops/conv.h"

#include <algorithm>

#include "convnet/layers/connections.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/registry.h"
#include "convnet/layers/weighted.h"

namespace convnet {
namespace {

using cudaconv::ConvShape;

class ConvLayer final : public WeightedLayer {
 public:
  ConvLayer(LayerSetup& setup, bool local) : connections_(read_connections(setup)) {
    for (int input = 0; input < setup.input_count(); ++input) {
      const ConvShape& shape = shapes_.emplace_back(read_shape(setup, input, local));
      if (shape.output != shapes_.front().output) {
        setup.spec.fail_at("", "its inputs must give one output, but give ", shapes_.front().output, " and ",
                           shape.output);
      }
      read_constraint(setup, input, shape,
                      add_weights(setup, shape.weight_rows(), shape.output.channels, &shape).constraint);
      info_.flops += 2.0 * static_cast<double>(shape.bank_rows()) * static_cast<double>(shape.output.size());
    }
    info_.title = local ? "locally-connected" : "convolutional";
    info_.output = {shapes_.front().output};
    const bool shared_biases = !local && setup.options.flag("sharedBiases");
    add_biases(setup, shared_biases ? info_.output.image.channels : info_.output.size(), 1);
  }

  void forward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      const std::optional<ImageMap>& picked = connections_[i];
      const Tensor images = pass.keep(picked ? pass.temporary(picked->output.size(), pass.storage()) : pass.input(i));
      if (picked) picked->forward(pass, pass.input(i), {images});
      const Tensor bias = i == 0 ? biases(pass) : Tensor{};
      pass.add("forward", op::ConvFprop{shapes_[i], images, pass.parameter(i), bias, {pass.output(), i > 0}});
    }
  }

  void backward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      if (pass.wants_grad(i)) {
        const std::optional<ImageMap>& picked = connections_[i];
        const Target dx = picked ? Target{pass.temporary_like(pass.kept(i))} : pass.input_grad(i);
        pass.add("input_grad", op::ConvDgrad{shapes_[i], pass.output_grad(), pass.parameter(i), dx});
        if (picked) picked->backward(pass, dx, pass.input_grad(i));
      }
      if (pass.learns(i)) {
        pass.add_parameter_grad("weight_grad", i, [&](Target dw) {
          return op::ConvWgrad{shapes_[i], pass.kept(i), pass.output_grad(), dw};
        });
      }
    }
    bias_backward(pass);
  }

 private:
  ConvShape read_shape(const LayerSetup& setup, int input, bool local) const {
    const std::optional<ImageMap>& picked = connections_[input];
    const Options& options = setup.options;
    const auto sides = [&](const char* key) {
      const std::string down = concat(key, 'Y');
      return Extent{options.integer(options.has(down) ? down : key, input), options.integer(key, input)};
    };
    ConvShape shape{picked ? picked->output : setup.image(input),
                    {},
                    sides("filterSize"),
                    sides("stride"),
                    sides("padding"),
                    options.integer("groups", input),
                    local};
    if (shape.input.channels % shape.groups != 0) {
      options.fail("groups", "groups=", shape.groups, " does not divide its ", shape.input.channels, " input channels");
    }
    const auto outputs = [&](int length, int Extent::* axis) {
      if (options.integer("modulesX") > 0) return options.integer("modulesX");
      const Index padded = length + Index{2} * shape.padding.*axis;
      const Index count =
          cudaconv::window_count(padded, shape.kernel.*axis, shape.stride.*axis, options.text("rounding") == "up");
      const bool is_down = axis == &Extent::y && options.has("filterSizeY");
      const char* key = is_down ? "filterSizeY" : "filterSize";
      if (count < 1) {
        options.fail(key, key, '=', shape.kernel.*axis, " exceeds its input, which is ", padded,
                     is_down ? " high" : " wide", " with the padding");
      }
      return setup.checked_size(count);
    };
    shape.output = {setup.checked_size(Index{options.integer("filters", input)} * shape.groups),
                    outputs(shape.input.height, &Extent::y), outputs(shape.input.width, &Extent::x)};
    shape.validate();
    return shape;
  }

  static void read_constraint(const LayerSetup& setup, int input, const ConvShape& shape, Constraint& constraint) {
    constraint.bank_rows = shape.bank_rows();
    constraint.ball_only_shrinks = shape.local;
    if (shape.local) return;
    constraint.spread_min = setup.options.real("wcNormMin", input);
    constraint.spread_max = setup.options.real("wcNormMax", input);
    if (constraint.spread_min > constraint.spread_max)
      setup.options.fail("wcNormMin", "wcNormMin must not exceed wcNormMax");
  }

  std::vector<std::optional<ImageMap>> connections_;
  std::vector<ConvShape> shapes_;
};

Keys window_keys() {
  return Keys{channels_key().per_input(),
              Key::integer("filters", "the filters of each group").from(1).per_input(),
              Key::integer("filterSize", "the side of a filter").from(1).per_input(),
              Key::integer("padding", "the zeros added on each side").from(0).per_input().otherwise("0"),
              Key::integer("stride", "the step between windows").from(1).per_input().otherwise("1"),
              Key::integer("filterSizeY", "a filter's height, where it is not `filterSize`")
                  .from(1)
                  .per_input()
                  .otherwise("")
                  .only_in(kV3),
              Key::integer("paddingY", "the zeros above and below, likewise")
                  .from(0)
                  .per_input()
                  .otherwise("")
                  .only_in(kV3),
              Key::integer("strideY", "the step down, likewise").from(1).per_input().otherwise("").only_in(kV3),
              Key::integer("groups", "the groups of channels, each with filters of its own")
                  .from(1)
                  .per_input()
                  .otherwise("1"),
              rounding_key(),
              Key::integer("modulesX", "the side of the output, or 0 to have it worked out")
                  .from(0)
                  .otherwise("0")
                  .only_in(kV2 | kV3)} +
         connection_keys();
}

}  // namespace

LayerTypes conv_types() {
  Keys conv = window_keys() + WeightedLayer::keys() +
              Keys{Key::flag("sharedBiases", "one bias for each filter, or else one for each output").otherwise("true"),
                   Key::real("wcNormMin", "the least that norm(w - mean) / size may be for a filter after an update")
                       .per_input()
                       .parameter()
                       .otherwise("0")
                       .only_in(kV2 | kV3),
                   Key::real("wcNormMax", "the most; 0 turns both off")
                       .per_input()
                       .parameter()
                       .otherwise("0")
                       .only_in(kV2 | kV3),
                   Key::unused("sumWidth", "a speed hint with no effect").only_in(kV2),
                   Key::unused("partialSum", "a speed hint with no effect").only_in(kV1)};
  std::ranges::find(conv, "sharedRate", &Key::name)->otherwise_in(kV2, "owner");
  return {{"conv", "A convolution, without flipping the filters. Several inputs are convolved apart and summed.", 1,
           kMaxLayerInputs, conv, make_layer<ConvLayer, false>},
          {"local", "A convolution with filters and biases of its own at each position.", 1, kMaxLayerInputs,
           window_keys() + WeightedLayer::keys(), make_layer<ConvLayer, true>}};
}

}  // namespace convnet
