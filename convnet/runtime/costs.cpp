#include "convnet/runtime/costs.h"

#include <algorithm>
#include <cmath>

#include "convnet/graph/graph.h"

namespace convnet {
namespace {

void add(std::vector<double>& sums, const std::vector<double>& more) {
  sums.resize(std::min(sums.size(), more.size()));
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += more[i];
}

}  // namespace

CostReport& CostReport::operator+=(const CostReport& other) {
  for (const Entry& entry : other.sums) {
    const auto own = std::ranges::find(sums, entry.name, &Entry::name);
    own == sums.end() ? sums.push_back(entry) : add(own->numbers, entry.numbers);
  }
  cases += other.cases;
  return *this;
}

const CostReport::Entry* CostReport::diverged() const {
  const auto found = std::ranges::find_if(sums, [](const Entry& entry) { return !std::isfinite(entry.numbers.at(0)); });
  return found == sums.end() ? nullptr : &*found;
}

CostReport collect_costs(const Graph& graph, const std::vector<double>& sums, Index cases) {
  CostReport report{{}, cases};
  std::vector<std::string> children;
  auto next = sums.begin();
  for (const Node& node : graph.nodes()) {
    const Cost* cost = node.cost();
    if (cost == nullptr) continue;
    std::vector<double> numbers(next, next + cost->numbers());
    next += cost->numbers();
    if (!cost->children().empty()) numbers.resize(cost->numbers_when_joined());
    for (const std::string& child : cost->children()) {
      add(numbers, std::ranges::find(report.sums, child, &CostReport::Entry::name)->numbers);
      children.push_back(child);
    }
    report.sums.push_back({node.name, numbers});
  }
  std::erase_if(report.sums,
                [&](const CostReport::Entry& entry) { return std::ranges::count(children, entry.name) > 0; });
  return report;
}

std::vector<CostReport::Entry> summarize(const Graph& graph, const CostReport& report) {
  std::vector<CostReport::Entry> entries;
  for (const CostReport::Entry& entry : report.sums) {
    const auto node = std::ranges::find(graph.nodes(), entry.name, &Node::name);
    if (node == graph.nodes().end() || node->cost() == nullptr) continue;
    entries.push_back({entry.name, node->cost()->summarize(entry.numbers, report.cases)});
  }
  return entries;
}

}  // namespace convnet
