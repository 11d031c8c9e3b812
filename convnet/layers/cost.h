// What the cost layers share.
#pragma once

#include "convnet/layers/layer.h"

namespace convnet {

/// A cost writes some numbers for each case, which the plan adds up. The first, times `coeff`, is minimised.
class Cost : public Layer {
 public:
  double coeff() const { return coeff_; }
  int numbers() const { return numbers_; }

  /// Earlier costs whose numbers are added to this one's, and not reported apart.
  const std::vector<std::string>& children() const { return children_; }

  /// The number of classes that it demands of the data, or 0.
  int classes() const { return classes_; }

  /// Whether a multiview test gives it the mean of its last input over the views, and not the last view's.
  virtual bool averages_views() const { return false; }

  /// How many of its numbers are reported while it is a parent or a child.
  virtual int numbers_when_joined() const { return numbers_; }

  /// What is printed, from the sums over some cases.
  virtual std::vector<double> summarize(std::vector<double> sums, Index cases) const;

  static Keys keys();

 protected:
  Cost(const LayerSetup& setup, std::string title, int numbers, int classes);

 private:
  double coeff_;
  int numbers_;
  int classes_;
  std::vector<std::string> children_;
};

}  // namespace convnet
