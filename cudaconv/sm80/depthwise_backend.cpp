// The fused depthwise kernels as a back end. Operands that they do not take go to the general ones.
#include "cudaconv/conv_backend.h"
#include "cudaconv/sm80/depthwise_kernels.h"
#include "cudaconv/whole_images.h"

namespace cudaconv {
namespace {

bool suits(const ConvCall& call, const NVMatrix& first, const NVMatrix& second) {
  return has_fused_depthwise(Backend::kSm80, call.shape, first.cols()) && is_whole(first) && is_whole(second);
}

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  if (!suits(call, x, y.matrix) || !sm80::fprop_takes(y.epilogue) ||
      (bias != nullptr && bias->size() != call.shape.output.channels))
    return depthwise_backend()->forward(call, x, weights, bias, y);
  sm80::depthwise_fprop(call.context, call.shape, x, nullptr, weights, bias, y, nullptr);
}

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  if (!suits(call, dy, dx.matrix) || !sm80::dgrad_takes(dx.epilogue))
    return depthwise_backend()->input_grad(call, dy, weights, dx);
  sm80::depthwise_grads(call.context, call.shape, dy, {.weights = &weights, .dx = &dx});
}

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  if (!suits(call, x, dy)) return depthwise_backend()->weight_grad(call, x, dy, dw, accumulate);
  sm80::depthwise_grads(call.context, call.shape, dy, {.x = &x, .dw = &dw, .accumulate_dw = accumulate});
}

}  // namespace

const ConvBackend* sm80::tiled_depthwise_backend() {
  static constexpr ConvBackend kBackend{forward, input_grad, weight_grad};
  return &kBackend;
}

}  // namespace cudaconv
