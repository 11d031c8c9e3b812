// The layer that `type=neuron` names and `neuron=` implies.
#pragma once

#include "convnet/layers/layer.h"
#include "convnet/ops/operands.h"
#include "cudaconv/neurons/forms.h"

namespace convnet {

using cudaconv::NeuronForm;

/// Those of cudaconv's registry, and `nrelu`.
const std::vector<NeuronForm>& neuron_forms();

class NeuronLayer final : public Layer {
 public:
  explicit NeuronLayer(const LayerSetup& setup);

  const cudaconv::Neuron& neuron() const { return neuron_; }

  void forward(LayerPass& pass) const override;
  void backward(LayerPass& pass) const override;
  OnnxValue to_onnx(OnnxBuilder& onnx) const override;

 private:
  static void add_noisy(LayerPass& pass, Tensor x, Tensor dy, Target result);

  cudaconv::Neuron neuron_;
  bool noisy_;
};

}  // namespace convnet
