#include "convnet/layers/onnx_builder.h"

#include <numeric>

namespace convnet {

Dims dims_of(const ImageShape& image) { return {image.channels, image.height, image.width}; }

Index OnnxValue::size() const { return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>()); }

OnnxBuilder::OnnxBuilder(std::string name, std::string type, const LayerInfo& info, const std::vector<Dims>& inputs)
    : name_(std::move(name)), type_(std::move(type)), info_(info) {
  for (const Dims& shape : inputs) inputs_.push_back({static_cast<int>(inputs_.size()), shape});
}

Dims OnnxBuilder::output_shape() const {
  return info_.output.is_flat ? Dims{info_.output.size()} : dims_of(info_.output.image);
}

OnnxConstant OnnxBuilder::parameter(int index, Dims shape) const {
  return transposed_parameter(index, {}, {}, std::move(shape));
}

OnnxConstant OnnxBuilder::transposed_parameter(int index, Dims split, Dims order, Dims shape) const {
  return {std::move(shape),
          OnnxParameter{concat(name_, '.', info_.parameters.at(index).name), std::move(split), std::move(order)}};
}

OnnxValue OnnxBuilder::add(std::string type, std::vector<OnnxOperand> operands, std::vector<OnnxAttribute> attributes,
                           Dims shape) {
  if (shape.empty()) shape = std::get<OnnxValue>(operands.at(0)).shape;
  nodes_.push_back({std::move(type), std::move(operands), std::move(attributes), shape});
  return {static_cast<int>(inputs_.size() + nodes_.size()) - 1, std::move(shape)};
}

OnnxValue OnnxBuilder::reshape(const OnnxValue& x, const Dims& shape) {
  if (x.shape == shape) return x;
  Dims with_cases{-1};
  for (const Index side : shape) with_cases.push_back(side);
  return add("Reshape", {x, OnnxConstant::integers(with_cases)}, {}, shape);
}

OnnxValue OnnxBuilder::scale(const OnnxValue& x, double factor) { return factor == 1 ? x : add("Mul", {x, factor}); }

OnnxValue OnnxBuilder::shift(const OnnxValue& x, double offset) { return offset == 0 ? x : add("Add", {x, offset}); }

OnnxValue OnnxBuilder::crop(const OnnxValue& x, Extent start, Extent size) {
  const Dims shape{x.shape.at(0), size.y, size.x};
  if (x.shape == shape) return x;
  const auto pair = [](Index down, Index across) { return OnnxConstant::integers({down, across}); };
  return add("Slice", {x, pair(start.y, start.x), pair(start.y + size.y, start.x + size.x), pair(2, 3)}, {}, shape);
}

OnnxValue OnnxBuilder::sum(const std::vector<OnnxValue>& terms) {
  OnnxValue total = terms.at(0);
  for (std::size_t i = 1; i < terms.size(); ++i) total = add("Add", {total, terms[i]});
  return total;
}

void OnnxBuilder::refuse(const std::string& what) const {
  throw ConfigError("layer '", name_, "' cannot be exported: ", what, " has no translation to ONNX");
}

void OnnxBuilder::refuse_type() const { refuse("the type " + type_); }

}  // namespace convnet
