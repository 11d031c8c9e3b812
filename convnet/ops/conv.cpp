#include "convnet/ops/conv.h"

namespace convnet::op {

double conv_flops(const cudaconv::ConvShape& shape, const TensorInfo& images) {
  return 2.0 * static_cast<double>(shape.bank_rows()) * static_cast<double>(shape.output.size() * images.cols);
}

void ConvFprop::run(const Launch& on) const {
  cudaconv::conv_forward(on.context, shape, on[x], on[weights], on.optional(bias), on.output(y), on.conv);
}

void ConvPoolFprop::run(const Launch& on) const {
  cudaconv::conv_pool_forward(on.context, shape, pool, on[x], on[weights], on.optional(bias), on.output(y),
                              on.optional(argmax), on.conv);
}

void FlipWeights::run(const Launch& on) const { cudaconv::flip_weights(on.context, shape, on[weights], on[flipped]); }

void ConvDgrad::run(const Launch& on) const {
  const auto kernel = weights_are_flipped ? cudaconv::conv_flipped_input_grad : cudaconv::conv_input_grad;
  kernel(on.context, shape, on[dy], on[weights], on.output(dx), on.conv);
}

void ConvWgrad::run(const Launch& on) const {
  if (dbias) {
    cudaconv::conv_weight_and_bias_grad(on.context, shape, on[x], on[dy], on[dw], on[dbias], dw.accumulate, on.conv);
  } else {
    cudaconv::conv_weight_grad(on.context, shape, on[x], on[dy], on[dw], dw.accumulate, on.conv);
  }
}

}  // namespace convnet::op
