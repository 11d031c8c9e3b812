#include "tests/support/agreement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nvmatrix/copy.h"

namespace support {
namespace {

using Values = std::vector<double>;

constexpr Index kCases = 11;  // a full minibatch and a short one

// Their products are multiples of 1/32, of which bfloat16 holds all below 8.
constexpr double kPixelStep = 0.25;
constexpr double kWeightStep = 0.125;

Values values_of(const NVMatrix& matrix) {
  Context host(Device::cpu());
  return nvmatrix::to_vector<double>(host, matrix);
}

void round_to(double step, const NVMatrix& matrix) {
  Context host(Device::cpu());
  Values values = values_of(matrix);
  for (double& value : values) value = step * std::round(value / step);
  nvmatrix::copy(host, NVMatrix::wrap(values.data(), matrix.rows(), matrix.cols()), matrix);
}

double root_mean_square(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

bool convolves_the_images(const convnet::Graph& graph, const convnet::Node& node) {
  return node.type == "conv" && graph.nodes()[node.inputs.front()].name == "images";
}

// Each layer rounds its output and its gradient, and a copy of its weights if it has any. These errors are independent,
// so they add as a root. Each is at most one unit and on average under half of one, which leaves the margin.
// Sums are in float32, as in Expected::tolerance. The longest is over a layer's inputs, or over its pixels and cases.
double rounding_of(const convnet::Net& net) {
  double roundings = 0;
  Index depth = 0;
  for (const convnet::Node& node : net.graph().nodes()) {
    if (node.type != "data") roundings += node.parameters.empty() ? 2 : 3;
    depth = std::max({depth, node.info().output.size(), node.info().output.image.pixels() * kCases});
  }
  return std::sqrt(roundings) * unit_roundoff(net.storage()) +
         4 * (1 + std::sqrt(static_cast<double>(depth))) * unit_roundoff(real_dtype(net.storage()));
}

}  // namespace

testing::AssertionResult agrees_within_rounding(const Sections& sections, const convnet::RunOptions& options,
                                                const std::optional<Sections>& changed) {
  convnet::Net reference = make_net(sections, {.precision = "fp64"});
  convnet::Net net = make_net(changed.value_or(sections), options);
  const convnet::Graph& graph = reference.graph();
  const convnet::Dataset data = make_data(kCases);
  round_to(kPixelStep, data.input(0));
  const convnet::StateDict state = reference.state_dict();
  for (const convnet::Node& node : graph.nodes()) {
    if (!convolves_the_images(graph, node)) continue;
    for (const auto& [name, matrix] : state) {
      if (name.starts_with(node.name + '.')) round_to(kWeightStep, matrix);
    }
  }
  for (const convnet::Parameter& parameter : graph.parameters()) {
    convnet::StateDict one;
    one.emplace(parameter.name, state.at(parameter.name).view());
    reference.load_state_dict(one, false);
    net.load_state_dict(one, false);
  }

  // A relative error in the logits is an absolute one in the probabilities' logarithms.
  const double logits = root_mean_square(values_of(reference.features(data, graph.result_of("out"))));
  const double tolerance = rounding_of(net) * std::max(1.0, logits);
  const double objective = reference.objective(data);
  if (const double got = net.objective(data); !(std::abs(got - objective) <= tolerance * std::abs(objective))) {
    return testing::AssertionFailure() << "the objective is " << got << ", not " << objective;
  }

  const convnet::StateDict wanted = reference.gradients(data);
  const convnet::StateDict got = net.gradients(data);
  // A few biases' gradients can all cancel by chance. Their terms are of the size of those of the layer's weights.
  std::map<int, double> layer_sizes;
  for (const convnet::Parameter& parameter : graph.parameters()) {
    if (parameter.spec->is_statistic || !wanted.contains(parameter.name)) continue;
    double& size = layer_sizes[parameter.owner];
    size = std::max(size, root_mean_square(values_of(wanted.at(parameter.name))));
  }
  for (const convnet::Parameter& parameter : graph.parameters()) {
    if (parameter.spec->is_statistic || !wanted.contains(parameter.name)) continue;
    Values errors = values_of(wanted.at(parameter.name));
    const double size = parameter.spec->is_bias ? layer_sizes.at(parameter.owner) : root_mean_square(errors);
    std::ranges::transform(errors, values_of(got.at(parameter.name)), errors.begin(), std::minus());
    // The mean of few errors can stray far from what is expected of it.
    const double allowed = tolerance * (1 + 2 / std::sqrt(static_cast<double>(errors.size())));
    if (!(root_mean_square(errors) <= allowed * size)) {
      return testing::AssertionFailure() << "the gradient of " << parameter.name << " is off by "
                                         << root_mean_square(errors) / size << " of its size, not within " << allowed;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace support
