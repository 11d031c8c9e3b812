// A net's layers with their shapes, wiring and parameters worked out. It allocates no weights.
#pragma once

#include "convnet/layers/cost.h"
#include "convnet/layers/layer.h"

namespace convnet {

struct Node {
  std::string name;
  std::string type;
  std::string origin;  // the section that it comes from: another name than its own, if that section implied it
  std::vector<int> inputs;
  std::vector<int> consumers;
  std::vector<int> parameters;  // in Graph::parameters(), for each that the layer declares
  std::vector<int> gpus;        // empty for a data layer
  int replicas = 1;
  std::unique_ptr<Layer> layer;

  const LayerInfo& info() const { return layer->info(); }
  const Cost* cost() const { return dynamic_cast<const Cost*>(layer.get()); }
};

/// A tensor of weights or biases. Layers that share one refer to the same Parameter.
struct Parameter {
  std::string name;  // "conv1.weights.0", after its owner
  int owner;
  const ParameterSpec* spec;
  int period;  // the passes from one update to the next
};

struct GraphOptions {
  int classes = 0;  // of the data, to check the costs against; 0 if unknown
  std::uint64_t seed = 0;
  InitFunction init_function;
};

class Graph {
 public:
  /// `data` has the shape of each dataIdx. Throws ConfigError.
  Graph(NetSpec spec, std::vector<Shape> data, const GraphOptions& options = {});

  const NetSpec& spec() const { return spec_; }
  const std::vector<Shape>& data() const { return data_; }

  /// Each comes after its inputs.
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  Index parameter_count() const;

  /// The node that holds a layer's result: by default the one after its `neuron=`. Throws if there is no such layer.
  int result_of(const std::string& layer, bool before_neuron = false) const;

  /// The softmax that predict() reads: the first that a cost takes, or else the last. Throws if there is none.
  int prediction() const;

  /// Marks the nodes that `node` depends on, and itself.
  std::vector<bool> ancestry(int node) const;

  // Where replica counts drop along the net, a minibatch takes several passes. See docs/configs.md.
  int passes() const { return most_replicas_ / least_replicas_; }
  int pieces() const { return most_replicas_; }

  /// The node runs once in this many passes.
  int span(const Node& node) const { return node.replicas / least_replicas_; }

 private:
  friend class GraphBuilder;

  NetSpec spec_;
  std::vector<Shape> data_;
  std::vector<Node> nodes_;
  std::vector<Parameter> parameters_;
  int least_replicas_ = 1;
  int most_replicas_ = 1;
};

}  // namespace convnet
