// Which ranks hold each layer, and which cases each of them takes.
#pragma once

#include "convnet/comm/transport.h"
#include "convnet/graph/graph.h"

namespace convnet {

/// A run of a minibatch's cases.
struct CaseRange {
  Index first = 0;
  Index count = 0;

  CaseRange overlap(CaseRange other) const {
    const Index begin = std::max(first, other.first);
    const Index end = std::min(first + count, other.first + other.count);
    return begin < end ? CaseRange{begin, end - begin} : CaseRange{};
  }

  auto operator<=>(const CaseRange&) const = default;
};

/// The cases of each rank. One that has none has CaseRange{}.
using Layout = std::vector<CaseRange>;

/// The cases that a node takes in a pass of training, on all its ranks together.
CaseRange cases_in_pass(const Graph& graph, const Node& node, int pass, Index cases);

/// The P positions that the gpu= lists name are dealt out to the ranks in turn. With more ranks than positions, ranks
/// P apart hold the same layers. So a net with no lists is on every rank, and any net runs on any number of ranks.
class Placement {
 public:
  Placement(const Graph& graph, int rank, int size);

  const Ranks& ranks_of(int node) const { return ranks_.at(node); }
  bool holds(int node) const;

  /// A node's ranks take equal runs of the cases, of which the last may be short or empty.
  Layout layout(int node, CaseRange cases) const;

  /// What this rank reads of one input in a minibatch, in order.
  std::vector<CaseRange> cases_read(int input, Index cases, bool training) const;

 private:
  const Graph& graph_;
  int rank_, size_;
  std::vector<Ranks> ranks_;
};

}  // namespace convnet
