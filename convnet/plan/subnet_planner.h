// From a graph with no cost to the program of a subnet: a part of another library's model. That library holds the
// parameters, takes the outputs, and comes back with their gradients. The two passes are one program with a pause in
// it, so that they are fused as those of a training step are.
#pragma once

#include "convnet/graph/graph.h"
#include "convnet/kernels/foreign.h"
#include "convnet/ops/op.h"
#include "convnet/run_options.h"

namespace convnet {

/// One of the other library's tensors. In the table of addresses, the inputs come first, then the parameters and then
/// the outputs. In the backward pass, the table has their gradients in the same places.
struct Port {
  std::string name;  // of a layer, or of a parameter as in a StateDict
  ForeignLayout values;
  std::optional<ForeignLayout> grad;  // if there is one
};

struct Ports {
  std::vector<Port> inputs;      // one for each data layer
  std::vector<Port> parameters;  // one for each, in any order; running statistics that move are written back
  std::vector<Port> outputs;

  Index count() const { return std::ssize(inputs) + std::ssize(parameters) + std::ssize(outputs); }
};

/// Layers act as in training. `context` serves to upload constants. Throws ConfigError if the ports do not fit.
Program make_subnet_program(const Graph& graph, const Ports& ports, DType storage, Context& context,
                            const NVMatrix& addresses, Fusion fusion, Backend backend);

/// The index of its op::Pause.
Index find_pause(const Program& program);

}  // namespace convnet
