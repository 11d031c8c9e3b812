// The layer that `type=neuron` names and `neuron=` implies.
#pragma once

#include "convnet/layers/layer.h"
#include "convnet/plan/program.h"
#include "cudaconv/neuron.h"

namespace convnet {

struct NeuronForm {
  std::string_view name;
  cudaconv::Neuron::Kind kind;
  int parameters;
  std::string_view formula;

  /// As it is written in a file, such as "tanh[a,b]".
  std::string usage() const;
};

const std::vector<NeuronForm>& neuron_forms();

class NeuronLayer final : public Layer {
 public:
  explicit NeuronLayer(const LayerSetup& setup);

  const cudaconv::Neuron& neuron() const { return neuron_; }

  void forward(LayerPass& pass) const override;
  void backward(LayerPass& pass) const override;

 private:
  static void add_noisy(LayerPass& pass, Tensor x, Tensor dy, Target result);

  cudaconv::Neuron neuron_;
  bool noisy_;
};

}  // namespace convnet
