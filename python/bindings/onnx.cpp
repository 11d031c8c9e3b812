// What layers record of their export.
#include "convnet/layers/data.h"
#include "convnet/layers/onnx_builder.h"
#include "convnet/ops/overloaded.h"
#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

py::object describe_constant(const OnnxConstant& constant) {
  const auto of_parameter = [&](const OnnxParameter& parameter) -> py::object {
    return py::make_tuple(parameter.name, parameter.split, parameter.order, constant.shape);
  };
  const auto of_numbers = [&](const auto& numbers) -> py::object { return py::array(constant.shape, numbers.data()); };
  return std::visit(Overloaded{of_parameter, of_numbers}, constant.values);
}

py::object describe_operand(const OnnxOperand& operand) {
  if (const auto* value = std::get_if<OnnxValue>(&operand)) return py::int_(value->id);
  if (const auto* constant = std::get_if<OnnxConstant>(&operand)) return describe_constant(*constant);
  return py::float_(std::get<double>(operand));
}

py::tuple record_layer(const Graph& graph, int index, const std::vector<Dims>& inputs) {
  const Node& layer = graph.nodes().at(index);
  OnnxBuilder onnx(layer.name, layer.type, layer.info(), inputs);
  const OnnxValue result = layer.layer->to_onnx(onnx);
  py::list nodes;
  for (const OnnxNode& node : onnx.nodes()) {
    py::list operands;
    for (const OnnxOperand& operand : node.operands) operands.append(describe_operand(operand));
    py::dict attributes;
    for (const OnnxAttribute& attribute : node.attributes) attributes[py::str(attribute.name)] = attribute.value;
    nodes.append(py::make_tuple(node.type, operands, attributes, node.shape));
  }
  return py::make_tuple(nodes, result.id);
}

std::map<int, int> data_indices(const Graph& graph) {
  std::map<int, int> indices;
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    if (const auto* data = dynamic_cast<const DataLayer*>(graph.nodes()[i].layer.get()))
      indices[i] = data->data_index();
  }
  return indices;
}

}  // namespace

void bind_onnx(py::module_& module) {
  module.def("record_onnx", record_layer);
  module.def("data_indices", data_indices);
}

}  // namespace convnet::python
