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

  /// Whether it stays at 0 from there on. The tensor is then frozen too.
  bool has_ended(double progress) const;

  bool operator==(const Schedule&) const = default;

 private:
  enum class Kind : std::uint8_t { kConstant, kLinear, kExponential, kEvenSteps, kSteps, kCosine, kPiecewise };

  double before_warmup(double progress) const;

  Kind kind_ = Kind::kConstant;
  double base_ = 0;
  double factor_ = 1;
  double levels_ = 1;
  double warmup_ = 0;
  std::vector<double> cuts_;
  std::vector<double> factors_;  // at the cuts
};

}  // namespace convnet
