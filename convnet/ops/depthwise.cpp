#include "convnet/ops/depthwise.h"

#include "cudaconv/depthwise.h"

namespace convnet::op {

Index DepthwiseFprop::sum_parts() const { return depthwise_sum_parts(shape, cases); }

void DepthwiseFprop::run(const Launch& on) const {
  const std::optional<cudaconv::Normalising> before = on.normalising(x.before);
  const auto* sums = find_step<step::Sums>(y.after);
  depthwise_forward(on.context, shape, on[x], before ? &*before : nullptr, on[weights], on.optional(bias), on.output(y),
                    sums != nullptr ? &on[sums->sums] : nullptr);
}

Index DepthwiseGrad::sum_parts() const { return depthwise_grad_sum_parts(shape, cases); }

void DepthwiseGrad::run(const Launch& on) const {
  const auto* sums = find_step<step::NormGradSums>(dx.after);
  const std::optional<cudaconv::Normalising> before = on.normalising(x.before);
  const std::optional<cudaconv::Output> output = dx ? std::optional(on.output(dx)) : std::nullopt;
  depthwise_backward(on.context, shape, on[dy],
                     {on.optional(weights), output ? &*output : nullptr, on.optional(x), before ? &*before : nullptr,
                      on.optional(dw), dw.accumulate, sums != nullptr ? &on[sums->sums] : nullptr});
}

}  // namespace convnet::op
