#include "convnet/layers/layer_pass.h"

#include "convnet/ops/pointwise.h"

namespace convnet {

void LayerPass::add_overwriting(std::string_view label, Target result, const Writer& writer) {
  const Target written = result.accumulate ? Target(temporary_like(result)) : result;
  add(label, writer(written));
  if (result.accumulate) add_scaled(label, result, written, 1);
}

void LayerPass::add_scaled(std::string_view label, Target to, Tensor from, double scale) {
  add(label, op::Pointwise{from, step::ScaleShift{scale}, to});
}

}  // namespace convnet
