// Compares a net's gradients with central differences of its objective. The net should be in float64.
#pragma once

#include "convnet/net.h"

namespace convnet {

struct GradientCheck {
  std::string name;  // of the parameter
  std::vector<double> analytic;
  std::vector<double> numeric;

  /// norm(numeric - analytic) over the larger of their norms; 0 if both are zero.
  double relative_error() const;
};

/// Probes up to `most_elements` of each parameter, evenly spread, and leaves the weights as they were.
/// The gradients are those of the mean over the cases.
std::vector<GradientCheck> check_gradients(Net& net, const Dataset& data, Index most_elements, const Poll& poll = {});

}  // namespace convnet
