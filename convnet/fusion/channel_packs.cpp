// Rules for images in channel packs. See cudaconv/dense_layouts.h.
#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/conv.h"

namespace convnet::rule {

// A batch norm, or a transposed convolution's bias.
bool packed_epilogue_into_conv(Rewriter& program, Position op) {
  const auto* epilogue = op->as<op::PackedEpilogue>();
  const std::optional<Position> source = epilogue != nullptr ? program.sole_source(op, epilogue->x) : std::nullopt;
  const Result* own = source ? open_result(program, source, epilogue->x, epilogue->y.after) : nullptr;
  if (!source || own == nullptr || !own->is_plain() || (*source)->channels() != epilogue->channels() ||
      !program.is_free_between(*source, op, (*source)->operands()))
    return false;
  const auto is_overwritten = [&](const Use& use) { return program.tensors().overlap(use.tensor, epilogue->y); };
  const auto* transposed = (*source)->as<op::ConvDgrad>();
  if (std::ranges::any_of((*source)->operands().uses, is_overwritten) ||
      (epilogue->bias && (transposed == nullptr || transposed->bias)))
    return false;
  Op merged = (*source)->with_result(epilogue->y);
  if (epilogue->bias) {
    op::ConvDgrad biased = *merged.as<op::ConvDgrad>();
    biased.bias = epilogue->bias;
    merged = biased;
  }
  op->label = (*source)->label + '+' + op->label;
  program.replace(op, std::move(merged));
  program.erase(*source);
  return true;
}

}  // namespace convnet::rule
