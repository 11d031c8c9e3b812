// What the cost layers report over some cases.
#pragma once

#include <string>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

class Graph;

struct CostReport {
  struct Entry {
    std::string name;
    std::vector<double> numbers;
  };

  std::vector<Entry> sums;  // in the layers' order, with children merged into their parents
  Index cases = 0;

  CostReport& operator+=(const CostReport& other);

  /// The first cost whose first number is NaN or infinite, or null.
  const Entry* diverged() const;
};

/// From the sums of each cost layer, as a plan lays them out.
CostReport collect_costs(const Graph& graph, const std::vector<double>& sums, Index cases);

/// What is printed: for most costs, the means over the cases.
std::vector<CostReport::Entry> summarize(const Graph& graph, const CostReport& report);

}  // namespace convnet
