// Rules that move a depthwise convolution to the kernels that have prologues, and that give both gradients at once.
#include "convnet/ops/depthwise.h"

#include "convnet/fusion/rules.h"
#include "cudaconv/depthwise.h"

namespace convnet::rule {
namespace {

bool suits(Rewriter& program, const cudaconv::ConvShape& shape, Tensor images) {
  return has_fused_depthwise(program.backend(), shape, program.tensors()[images].cols);
}

}  // namespace

bool choose_depthwise(Rewriter& program, Position op) {
  const Tensors& tensors = program.tensors();
  if (const auto* conv = op->as<op::ConvFprop>(); conv != nullptr && suits(program, conv->shape, conv->x)) {
    if (conv->packs_channels || conv->y.accumulate ||
        (conv->bias && tensors[conv->bias].cols != conv->shape.output.channels))
      return false;
    program.replace(op, op::DepthwiseFprop{conv->shape, tensors[conv->x].cols, Tensor(conv->x), conv->weights,
                                           conv->bias, conv->y});
  } else if (const auto* dgrad = op->as<op::ConvDgrad>(); dgrad != nullptr && suits(program, dgrad->shape, dgrad->dy)) {
    program.replace(op, op::DepthwiseGrad{.shape = dgrad->shape,
                                          .cases = tensors[dgrad->dy].cols,
                                          .dy = dgrad->dy,
                                          .weights = dgrad->weights,
                                          .dx = dgrad->dx});
  } else if (const auto* wgrad = op->as<op::ConvWgrad>(); wgrad != nullptr && suits(program, wgrad->shape, wgrad->dy)) {
    program.replace(op, op::DepthwiseGrad{.shape = wgrad->shape,
                                          .cases = tensors[wgrad->dy].cols,
                                          .dy = wgrad->dy,
                                          .x = Tensor(wgrad->x),
                                          .dw = wgrad->dw});
  } else {
    return false;
  }
  return true;
}

bool merge_depthwise_grads(Rewriter& program, Position op) {
  const auto* wgrad = op->as<op::DepthwiseGrad>();
  if (wgrad == nullptr || wgrad->dx || op == program.begin()) return false;
  const auto before = std::prev(op);
  const auto* dgrad = before->as<op::DepthwiseGrad>();
  if (dgrad == nullptr || dgrad->dw || dgrad->shape != wgrad->shape || !program.tensors().same(dgrad->dy, wgrad->dy))
    return false;
  before->label += '+' + op->label;
  program.replace(
      before, op::DepthwiseGrad{dgrad->shape, dgrad->cases, dgrad->dy, dgrad->weights, dgrad->dx, wgrad->x, wgrad->dw});
  program.erase(op);
  return true;
}

}  // namespace convnet::rule
