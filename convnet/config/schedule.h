// A learning rate as a function of progress, which runs from 0 to 1 over a training run.
#pragma once

#include <string_view>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

class Schedule {
 public:
  /// A number, or one of the forms in docs/configs.md. Throws ConfigError.
  static Schedule parse(std::string_view text);

  double at(double progress) const;

  /// A tensor with a frozen schedule takes no step, decay, momentum or constraint.
  bool frozen() const { return base_ <= 0; }

  bool operator==(const Schedule&) const = default;

 private:
  enum class Kind : std::uint8_t { kConstant, kLinear, kExponential, kEvenSteps, kSteps };

  Kind kind_ = Kind::kConstant;
  double base_ = 0;
  double factor_ = 1;
  double levels_ = 1;
  std::vector<double> cuts_;
};

}  // namespace convnet
