// The input gradient of a strided 1x1 convolution, as on a residual net's shortcut, is zero at most pixels.
#include "convnet/fusion/rules.h"
#include "convnet/ops/conv1x1.h"
#include "cudaconv/fused_conv.h"

namespace convnet::rule {

// It comes after the gradient that is added to it, and then leaves the other pixels alone. Both take the sum's mask.
bool sparse_dgrad_last(Rewriter& program, Position op) {
  const auto* dense = op->as<op::ConvDgrad>();
  if (dense != nullptr ? dense->adds_where_reached : op->as<op::Conv1x1Grad>() == nullptr) return false;
  const Result sum = *op->operands().result;
  if (!sum.accumulate || !fit(sum.after, {Slot::kSignMask})) return false;
  const std::optional<Position> first = program.writer(op, sum);
  const auto* found = value_at<op::ConvDgrad>(first);
  if (!first || found == nullptr || !found->dx.is_plain() || found->bias || found->packs_channels ||
      !found->weights_are_flipped || !cudaconv::reaches_few_pixels(found->shape) ||
      !program.tensors().same(found->dx, sum) || program.tensors().overlap(found->dy, sum) ||
      !program.is_free_between(*first, op, found->operands()))
    return false;
  op::ConvDgrad sparse = *found;
  sparse.dx = sum;
  sparse.adds_where_reached = true;
  Result whole = sum;
  whole.accumulate = false;
  program.replace(op, op->with_result(whole));
  program.replace(*first, sparse);
  program.move(*first, std::next(op));
  return true;
}

}  // namespace convnet::rule
