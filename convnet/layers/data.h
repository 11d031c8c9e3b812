// The layer through which data enters a net.
#pragma once

#include "convnet/layers/layer.h"

namespace convnet {

class DataLayer final : public Layer {
 public:
  explicit DataLayer(const LayerSetup& setup);

  int data_index() const { return data_index_; }
  int first_row() const { return first_row_; }

  void forward(LayerPass& pass) const override;
  void backward(LayerPass& /*pass*/) const override {}

  /// Its one input is the whole of its data.
  OnnxValue to_onnx(OnnxBuilder& onnx) const override;

 private:
  int data_index_;
  int first_row_;
};

}  // namespace convnet
