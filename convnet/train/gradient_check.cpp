#include "convnet/train/gradient_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nvmatrix/kernel/any_ref.h"

namespace convnet {
namespace {

using nvmatrix::kernel::AnyRef;

// Far above float64's rounding, and small enough that a step seldom crosses a kink of a ReLU or a maximum.
constexpr double kStep = 1e-6;
constexpr int kShorterSteps = 2;

// A kink within the step shows as a bend that no smooth function has, and the step is then shortened.
template <class Objective>
double slope(const Objective& objective, double centre) {
  double step = kStep;
  for (int attempt = 0;; ++attempt, step /= 10) {
    const double above = objective(step);
    const double below = objective(-step);
    const bool is_straight =
        std::abs(above + below - 2 * centre) <= 1e-5 * std::abs(above - below) + 1e-12 * std::abs(centre);
    if (is_straight || attempt == kShorterSteps) return (above - below) / (2 * step);
  }
}

// Visiting index * kStride modulo the size, with this prime, reaches all rows and columns whatever their number.
constexpr Index kStride = 1000003;

}  // namespace

double GradientCheck::relative_error() const {
  const auto dot = [](const std::vector<double>& a) { return std::inner_product(a.begin(), a.end(), a.begin(), 0.0); };
  std::vector<double> difference(analytic.size());
  std::ranges::transform(numeric, analytic, difference.begin(), std::minus{});
  return dot(difference) == 0 ? 0 : std::sqrt(dot(difference) / std::max(dot(analytic), dot(numeric)));
}

std::vector<GradientCheck> check_gradients(Net& net, const Dataset& data, Index most_elements, const Poll& poll) {
  const StateDict gradients = net.gradients(data);
  const StateDict weights = net.state_dict();
  const auto cases = static_cast<double>(data.cases());
  const double centre = net.objective(data);
  std::vector<GradientCheck> checks;
  for (const Parameter& parameter : net.graph().parameters()) {
    if (parameter.spec->is_statistic) continue;
    GradientCheck& check = checks.emplace_back();
    check.name = parameter.name;
    StateDict changed;
    const NVMatrix& values = changed[parameter.name] = weights.at(parameter.name).view();
    for (Index probe = 0; probe < std::min(values.size(), most_elements); ++probe) {
      const Index place = values.size() <= most_elements ? probe : probe * kStride % values.size();
      const Index row = place / values.cols();
      const Index col = place % values.cols();
      const auto original = AnyRef::of(values).get<double>(row, col);
      const auto set = [&](double value) {
        AnyRef::of(values).set(row, col, value);
        net.load_state_dict(changed, false);
      };
      const auto objective_at = [&](double offset) {
        set(original + offset);
        return net.objective(data);
      };
      check.numeric.push_back(slope(objective_at, centre) / cases);
      set(original);
      check.analytic.push_back(AnyRef::of(gradients.at(parameter.name)).get<double>(row, col) / cases);
      if (poll) poll(probe);
    }
  }
  return checks;
}

}  // namespace convnet
