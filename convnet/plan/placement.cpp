#include "convnet/plan/placement.h"

#include <algorithm>
#include <set>

#include "convnet/layers/data.h"

namespace convnet {

CaseRange cases_in_pass(const Graph& graph, const Node& node, int pass, Index cases) {
  const Index taken = nvmatrix::ceil_div(cases, graph.pieces()) * node.replicas;
  return CaseRange{pass / graph.span(node) * taken, taken}.overlap({0, cases});
}

Placement::Placement(const Graph& graph, int rank, int size) : graph_(graph), rank_(rank), size_(size) {
  std::set<int> named;
  for (const Node& node : graph.nodes()) named.insert(node.gpus.begin(), node.gpus.end());
  const auto positions = static_cast<int>(named.size());
  for (const Node& node : graph.nodes()) {
    Ranks& ranks = ranks_.emplace_back();
    for (int each = 0; each < size; ++each) {
      const auto is_there = [&](int gpu) {
        const auto position = std::distance(named.begin(), named.find(gpu));
        return size > positions ? each % positions == position : position % size == each;
      };
      if (node.gpus.empty() || std::ranges::any_of(node.gpus, is_there)) ranks.push_back(each);
    }
  }
}

bool Placement::holds(int node) const { return std::ranges::binary_search(ranks_of(node), rank_); }

Layout Placement::layout(int node, CaseRange cases) const {
  const Ranks& ranks = ranks_of(node);
  const Index each = nvmatrix::ceil_div(cases.count, std::ssize(ranks));
  Layout layout(size_);
  for (Index i = 0; i < std::ssize(ranks); ++i) layout[ranks[i]] = cases.overlap({cases.first + i * each, each});
  return layout;
}

std::vector<CaseRange> Placement::cases_read(int input, Index cases, bool training) const {
  std::set<CaseRange> ranges;
  const auto add_reader = [&](int reader) {
    for (int pass = 0; pass < (training ? graph_.passes() : 1); ++pass) {
      const CaseRange all = training ? cases_in_pass(graph_, graph_.nodes()[reader], pass, cases) : CaseRange{0, cases};
      ranges.insert(layout(reader, all)[rank_]);
    }
  };
  for (const Node& node : graph_.nodes()) {
    const auto* data = dynamic_cast<const DataLayer*>(node.layer.get());
    if (data == nullptr || data->data_index() != input) continue;
    for (const int consumer : node.consumers) {
      add_reader(consumer);
      // A cost reads round a softmax or a neuron.
      for (const int next : graph_.nodes()[consumer].consumers) {
        if (graph_.nodes()[next].cost() != nullptr && graph_.nodes()[consumer].parameters.empty()) add_reader(next);
      }
    }
  }
  std::vector<CaseRange> merged;
  for (const CaseRange range : ranges) {
    if (!merged.empty() && range.first <= merged.back().first + merged.back().count) {
      merged.back().count = std::max(merged.back().count, range.first + range.count - merged.back().first);
    } else if (range.count > 0) {
      merged.push_back(range);
    }
  }
  return merged;
}

}  // namespace convnet
