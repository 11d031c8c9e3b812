// What the layers with weights share: one matrix for each input, and one bias.
#pragma once

#include "convnet/layers/layer.h"

namespace convnet {

inline constexpr Index kMaxParameterSize = Index{1} << 32;

class WeightedLayer : public Layer {
 public:
  static Keys keys();

 protected:
  /// Parameter i is the matrix of input i, so call this for each input in turn, and then add_biases().
  ParameterSpec& add_weights(const LayerSetup& setup, Index rows, Index cols);
  void add_biases(const LayerSetup& setup, Index rows, Index cols);

  int input_count() const { return static_cast<int>(info_.parameters.size()) - 1; }
  int bias_index() const { return input_count(); }

  /// Each bias takes the sum of an equal run of the output's rows.
  void bias_backward(LayerPass& pass) const;
};

/// The layer and matrix that `weightSource` names for an input. The name is empty if the layer has its own.
std::pair<std::string, int> weight_source(const LayerSetup& setup, int input);

}  // namespace convnet
