// Fills in a Graph from its spec, and finds what is wrong with it.
#pragma once

#include "convnet/graph/graph.h"

namespace convnet {

class GraphBuilder {
 public:
  GraphBuilder(Graph& graph, const GraphOptions& options) : graph_(graph), options_(options) {}

  void build();

 private:
  void add_layer(LayerSpec& spec);
  void add_node(LayerSpec& spec, const Options& options, std::vector<int> inputs, const std::string& origin);
  void add_dropout(const LayerSpec& spec, double share);
  std::vector<int> find_inputs(const LayerSpec& spec) const;
  void add_parameters(const LayerSpec& spec, const Options& options, Node& node);
  int shared_parameter(const Options& options, const Node& node, const ParameterSpec& wanted) const;
  void check_cost(const LayerSpec& spec, const Cost& cost) const;
  void check_consumers() const;
  void set_update_schedule();
  const LayerSpec& spec_of(const Node& node) const;

  Graph& graph_;
  const GraphOptions& options_;
  std::map<std::string, int> node_of_;    // the layer itself
  std::map<std::string, int> result_of_;  // what its consumers read
  std::map<std::string, const LayerSpec*> specs_;
};

}  // namespace convnet
