// The checks of depthwise.h's functions.
#include "cudaconv/sm80/depthwise_kernels.h"
#include "cudaconv/whole_images.h"

namespace cudaconv {
namespace {

void require_weights(const Context& context, const ConvShape& shape, const NVMatrix& weights, DType dtype,
                     std::string_view role) {
  nvmatrix::require(context, weights, shape.weight_rows(), shape.output.channels, dtype, role);
}

void require_common(const Context& context, const ConvShape& shape, const NVMatrix& images, const Normalising* before) {
  shape.validate();
  if (!has_fused_depthwise(resolve_backend(Backend::kSm80, context.device(), images.dtype()), shape, images.cols()))
    throw OperandError("no fused depthwise kernel takes ", shape.kernel, " filters with stride ", shape.stride, " on ",
                       images);
  if (before != nullptr) before->require(context, shape.input.channels, images.dtype());
}

}  // namespace

void depthwise_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const Normalising* before,
                       const NVMatrix& weights, const NVMatrix* bias, const Output& y, const NVMatrix* sums) {
  require_common(context, shape, x, before);
  require_whole_images(context, x, shape.input, x, "depthwise_forward: x");
  require_whole_images(context, y.matrix, shape.output, x, "depthwise_forward: y");
  if (!sm80::fprop_takes(y.epilogue)) throw OperandError("depthwise_forward can neither accumulate nor mask");
  require_weights(context, shape, weights, x.dtype(), "depthwise_forward: the weights");
  if (bias != nullptr)
    nvmatrix::require(context, *bias, 1, shape.output.channels, DType::kFloat32, "depthwise_forward: the bias");
  if (sums != nullptr) {
    nvmatrix::require(context, *sums, shape.output.channels, 2 * depthwise_sum_parts(shape, x.cols()), DType::kFloat32,
                      "depthwise_forward: the sums");
  }
  ++context.counters()["conv.forward.depthwise"];
  sm80::depthwise_fprop(context, shape, x, before, weights, bias, y, sums);
}

void depthwise_backward(Context& context, const ConvShape& shape, const NVMatrix& dy, const DepthwiseGrads& grads) {
  require_common(context, shape, dy, grads.before);
  require_whole_images(context, dy, shape.output, dy, "depthwise_backward: dy");
  if ((grads.dx != nullptr && grads.weights == nullptr) || (grads.dw != nullptr && grads.x == nullptr))
    throw OperandError("depthwise_backward needs the weights for dx, and x for dw");
  if (grads.dx != nullptr) {
    require_whole_images(context, grads.dx->matrix, shape.input, dy, "depthwise_backward: dx");
    require_output(context, *grads.dx, shape.input, dy, "depthwise_backward: dx");
    require_weights(context, shape, *grads.weights, dy.dtype(), "depthwise_backward: the weights");
    if (!sm80::dgrad_takes(grads.dx->epilogue)) throw OperandError("depthwise_backward cannot have this epilogue");
    ++context.counters()["conv.input_grad.depthwise"];
  }
  if (grads.dw != nullptr) {
    require_whole_images(context, *grads.x, shape.input, dy, "depthwise_backward: x");
    require_weights(context, shape, *grads.dw, DType::kFloat32, "depthwise_backward: dw");
    ++context.counters()["conv.weight_grad.depthwise"];
  }
  if (grads.sums != nullptr) {
    if (grads.dx == nullptr || grads.dw == nullptr || grads.before == nullptr || grads.dx->epilogue.accumulate ||
        grads.dx->epilogue.mask() != nullptr)
      throw OperandError("depthwise_backward takes a norm's sums only with that norm, both gradients and no epilogue");
    nvmatrix::require(context, *grads.sums, shape.input.channels, 2 * depthwise_grad_sum_parts(shape, dy.cols()),
                      DType::kFloat32, "depthwise_backward: the sums");
  }
  sm80::depthwise_grads(context, shape, dy, grads);
}

}  // namespace cudaconv
