// conv and local.
#include "convnet/ops/conv.h"

#include <algorithm>

#include "convnet/layers/connections.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/onnx_windows.h"
#include "convnet/layers/registry.h"
#include "convnet/layers/weighted.h"

namespace convnet {
namespace {

using cudaconv::ConvShape;

OnnxValue conv_to_onnx(OnnxBuilder& onnx, const ConvShape& shape, const OnnxWindows& windows, int input) {
  const Index filters = shape.output.channels;
  const OnnxConstant weights = onnx.transposed_parameter(
      input, {shape.bank_rows(), filters}, {1, 0}, {filters, shape.group_channels(), shape.kernel.y, shape.kernel.x});
  return onnx.add("Conv", {windows.covered, weights}, windows.attributes({{"group", shape.groups}}),
                  onnx.output_shape());
}

// Where each tap lies in the padded image, by position, group and tap.
OnnxConstant patch_places(const ConvShape& shape, Index height, Index width) {
  std::vector<std::int32_t> places;
  places.reserve(shape.weight_rows() * shape.groups);
  for (Index position = 0; position < shape.output.pixels(); ++position) {
    const Index top = position / shape.output.width * shape.stride.y;
    const Index left = position % shape.output.width * shape.stride.x;
    for (Index channel = 0; channel < shape.input.channels; ++channel) {
      for (Index tap = 0; tap < shape.kernel.area(); ++tap) {
        const Index row = channel * height + top + tap / shape.kernel.x;
        places.push_back(static_cast<std::int32_t>(row * width + left + tap % shape.kernel.x));
      }
    }
  }
  return {{shape.output.pixels(), shape.groups, shape.bank_rows()}, std::move(places)};
}

// ONNX has no such operator. Each position's patch is gathered, and multiplied by that position's matrix.
OnnxValue local_to_onnx(OnnxBuilder& onnx, const ConvShape& shape, const OnnxWindows& windows, int input) {
  const Dims& pads = windows.pads;
  const Index height = pads[0] + windows.covered.shape[1] + pads[2];
  const Index width = pads[1] + windows.covered.shape[2] + pads[3];
  const Index positions = shape.output.pixels();
  const OnnxValue padded =
      onnx.add("Pad", {windows.covered, OnnxConstant::integers({0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]})}, {},
               {shape.input.channels, height, width});
  const OnnxValue patches =
      onnx.add("Gather", {onnx.reshape(padded, {padded.size()}), patch_places(shape, height, width)}, {{"axis", 1}});
  const OnnxConstant banks =
      onnx.transposed_parameter(input, {positions, shape.bank_rows(), shape.groups, shape.group_filters()},
                                {0, 2, 1, 3}, {positions, shape.groups, shape.bank_rows(), shape.group_filters()});
  // Between the two transposes, the sides are position, group, case, and tap or filter.
  const OnnxValue products =
      onnx.add("MatMul", {onnx.add("Transpose", {patches}, {{"perm", Dims{1, 2, 0, 3}}}), banks});
  const OnnxValue by_case =
      onnx.add("Transpose", {products}, {{"perm", Dims{2, 1, 3, 0}}}, {shape.groups, shape.group_filters(), positions});
  const ImageShape& output = shape.output;
  return onnx.add("Reshape", {by_case, OnnxConstant::integers({-1, output.channels, output.height, output.width})}, {},
                  dims_of(output));
}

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
      const std::optional<Connections>& picked = connections_[i];
      const Tensor images = pass.keep(picked ? pass.temporary(picked->output.size(), pass.storage()) : pass.input(i));
      if (picked) picked->forward(pass, pass.input(i), {images});
      const Tensor bias = i == 0 ? biases(pass) : Tensor{};
      pass.add("forward", op::ConvFprop{shapes_[i], images, pass.parameter(i), bias, {pass.output(), i > 0}});
    }
  }

  void backward(LayerPass& pass) const override {
    for (int i = 0; i < input_count(); ++i) {
      if (pass.wants_grad(i)) {
        const std::optional<Connections>& picked = connections_[i];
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

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    std::vector<OnnxValue> terms;
    for (int i = 0; i < input_count(); ++i) {
      const ConvShape& shape = shapes_[i];
      const std::optional<Connections>& picked = connections_[i];
      OnnxValue x = onnx.image_input(picked ? picked->input : shape.input, i);
      if (picked)
        x = onnx.add("Gather", {x, OnnxConstant::integers(picked->picks)}, {{"axis", 1}}, dims_of(shape.input));
      const auto windows = OnnxWindows::over(onnx, x, {-shape.padding.y, -shape.padding.x}, shape.kernel, shape.stride);
      terms.push_back(shape.local ? local_to_onnx(onnx, shape, windows, i) : conv_to_onnx(onnx, shape, windows, i));
    }
    return sum_with_biases(onnx, terms);
  }

 private:
  ConvShape read_shape(const LayerSetup& setup, int input, bool local) const {
    const std::optional<Connections>& picked = connections_[input];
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

  std::vector<std::optional<Connections>> connections_;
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
