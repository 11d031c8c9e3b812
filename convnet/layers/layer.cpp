#include "convnet/layers/layer.h"

#include <cmath>

#include "convnet/layers/onnx_builder.h"

namespace convnet {

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return shape.is_flat ? out << shape.size() : out << shape.image;
}

ImageShape LayerSetup::image(int input) const {
  if (options.has("channels")) return image_of(input, options.integer("channels", input));
  if (inputs.at(input).shape.is_flat) {
    spec.fail_at("", "its input '", inputs.at(input).spec->name, "' is ", inputs.at(input).shape,
                 " values and not an image; give channels= to read it as a square one");
  }
  return inputs.at(input).shape.image;
}

ImageShape LayerSetup::image_of(int input, int channels) const {
  const Shape& shape = inputs.at(input).shape;
  if (!shape.is_flat && shape.image.channels == channels) return shape.image;
  const auto side = static_cast<int>(std::lround(std::sqrt(static_cast<double>(shape.size()) / channels)));
  const ImageShape square{channels, side, side};
  if (square.size() != shape.size()) {
    options.fail("channels", "the ", shape.size(), " values of '", inputs.at(input).spec->name,
                 "' are not a square image of ", channels, " channels",
                 shape.is_flat ? "" : concat("; they are ", shape.image));
  }
  return square;
}

void LayerSetup::require_equal_sizes() const {
  for (const Input& input : inputs) {
    if (input.shape.size() == inputs.front().shape.size()) continue;
    spec.fail_at(spec.inputs_where, "its inputs must be of one size, but '", inputs.front().spec->name, "' has ",
                 inputs.front().shape.size(), " values and '", input.spec->name, "' has ", input.shape.size());
  }
}

int LayerSetup::checked_size(Index size) const {
  if (size > cudaconv::kMaxRows)
    spec.fail_at("", "a case can have at most ", cudaconv::kMaxRows, " values, not ", size);
  return static_cast<int>(size);
}

OnnxValue Layer::to_onnx(OnnxBuilder& onnx) const { onnx.refuse_type(); }

Key channels_key() {
  return Key::integer("channels",
                      "the input's channels; where they differ from its producer's, it is read as a square image")
      .from(1)
      .otherwise("")
      .required_in(kOld);
}

Key rounding_key() {
  return Key::choice("rounding", {"down", "up"}, "whether a last window that overhangs the image counts (`up`) or not")
      .otherwise("down")
      .otherwise_in(kOld, "up")
      .only_in(kV3);
}

}  // namespace convnet
