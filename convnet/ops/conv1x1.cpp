#include "convnet/ops/conv1x1.h"

#include "cudaconv/conv1x1.h"

namespace convnet::op {

Index Conv1x1Fprop::sum_parts() const { return cudaconv::conv1x1_sum_parts(shape.output.channels); }

void Conv1x1Fprop::run(const Launch& on) const {
  const std::optional<cudaconv::Normalising> before = on.normalising(x.before);
  const auto* sums = find_step<step::Sums>(y.after);
  conv1x1_forward(on.context, shape, on[x], before ? &*before : nullptr, on[weights], on[y],
                  sums != nullptr ? &on[sums->sums] : nullptr, on.conv, strips);
}

void Conv1x1Grad::run(const Launch& on) const {
  const std::optional<cudaconv::Normalising> before = on.normalising(x.before);
  const auto norm_after = after.moments ? std::optional(on.normalising(after, {})) : std::nullopt;
  const auto* mask = find_step<step::NeuronGrad>(dx.after);
  const auto* signs = find_step<step::SignMask>(dx.after);
  conv1x1_backward(on.context, shape,
                   {.x = on[x],
                    .weights = on[weights],
                    .dy = on[dy],
                    .before = before ? &*before : nullptr,
                    .after = norm_after ? &*norm_after : nullptr,
                    .y = on.optional(y),
                    .y_corrections = on.optional(y_corrections),
                    .dw = on.optional(dw),
                    .db = on.optional(dbias),
                    .accumulate_parameters = dw.accumulate,
                    .x_sums = on.optional(x_sums),
                    .x_corrections = on.optional(x_corrections),
                    .dx = on.optional(dx),
                    .addend = on.addend(dx),
                    .mask = mask != nullptr ? &on[mask->saved] : nullptr,
                    .signs = signs != nullptr ? &on[signs->signs] : nullptr},
                   on.conv, strips);
}

}  // namespace convnet::op
