// A fixed linear map of images, which a layer can add to a plan in either direction.
#pragma once

#include <functional>

#include "convnet/plan/layer_pass.h"
#include "cudaconv/remap.h"

namespace convnet {

using cudaconv::AxisMap;

struct ImageMap {
  /// Adds the taps of one axis. It runs when a plan is made, so a graph alone holds no tables. An empty one leaves
  /// its axis as it is.
  using Fill = std::function<void(AxisMap& map, int inputs, int outputs)>;

  void forward(LayerPass& pass, Tensor x, Target y) const { add(pass, x, y, false); }
  void backward(LayerPass& pass, Tensor dy, Target dx) const { add(pass, dy, dx, true); }

  ImageShape input;
  ImageShape output;
  Fill channels;
  Fill down;
  Fill across;

 private:
  void add(LayerPass& pass, Tensor from, Target to, bool transposed) const;
};

/// With tables that are tensors of the plan: for the channels, down and across.
void add_remap(LayerPass& pass, const ImageShape& input, const ImageShape& output, Tensor from,
               const std::vector<Tensor>& tables, Target to);

}  // namespace convnet
