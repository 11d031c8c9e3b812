// What the layers with weights share: one matrix for each input, and one bias unless it is switched off.
#pragma once

#include "convnet/layers/layer.h"
#include "convnet/ops/tensors.h"

namespace convnet {

inline constexpr Index kMaxParameterSize = Index{1} << 32;

class WeightedLayer : public Layer {
 public:
  static Keys keys();

 protected:
  /// Parameter i is the matrix of input i, so call this for each input in turn, and then add_biases().
  ParameterSpec& add_weights(const LayerSetup& setup, Index rows, Index cols,
                             const cudaconv::ConvShape* conv = nullptr);
  void add_biases(const LayerSetup& setup, Index rows, Index cols);

  int input_count() const { return input_count_; }

  /// Unset if there are none.
  Tensor biases(const LayerPass& pass) const;

  /// Each bias takes the sum of an equal run of the output's rows.
  void bias_backward(LayerPass& pass) const;

  /// The export of the output, from that of each input's product.
  OnnxValue sum_with_biases(OnnxBuilder& onnx, const std::vector<OnnxValue>& terms) const;

 private:
  bool has_biases() const { return std::ssize(info_.parameters) > input_count_; }

  int input_count_ = 0;
};

/// The keys that say how a layer's biases and other vectors learn.
Keys vector_keys();

/// A vector that starts as `initial` and learns by those keys.
ParameterSpec read_vector(const Options& options, std::string name, Index rows, Index cols, double initial);

/// The layer and matrix that `weightSource` names for an input. The name is empty if the layer has its own.
std::pair<std::string, int> weight_source(const LayerSetup& setup, int input);

}  // namespace convnet
