// The kernels of the sm80 back end: cp.async and mma.sync, in bfloat16, for any shape.
#pragma once

#include "cudaconv/gpu/banks.h"
#include "cudaconv/gpu/fprop_problem.h"
#include "cudaconv/stem.h"

namespace cudaconv::sm80 {

FpropKernel fprop;
WgradKernel wgrad;

/// fprop() takes it for channel packs.
FpropKernel gathering_fprop;

void stem_fprop(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* scales,
                const StemResults& results);
void stem_wgrad(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights,
                const StemGradient& gradient, const ParameterGrads& grads);
void pooled_wgrad(Context& context, const ConvShape& conv, const NVMatrix& x, const NVMatrix& dy,
                  const NVMatrix& argmax, const ParameterGrads& grads);

/// For any tensor-core back end.
FpropKernel few_cases_fprop;
FpropKernel depthwise_on_packs;

inline constexpr int kMostTapsForFewCases = 15;  // along an axis

inline bool suits_few_cases_fprop(const FpropProblem& problem, const FpropOperands& operands) {
  const ConvShape& shape = problem.shape;
  const LongEpilogue& epilogue = operands.epilogue;
  // It counts elements in an int, with room for windows that reach past the images.
  const auto is_small = [](const NVMatrix& matrix) { return matrix.rows() * matrix.stride() <= kMaxRows; };
  const auto reach = [&](int Extent::* side) {
    return Index{shape.kernel.*side} * shape.dilation.*side + shape.padding.*side;
  };
  return has_few_cases(problem.cases) && !problem.packs_channels && !shape.local && !problem.pooled &&
         epilogue.sums == nullptr && epilogue.signs == nullptr &&
         (operands.bias == nullptr || operands.bias->size() == problem.target().channels) &&
         std::max(shape.kernel.y, shape.kernel.x) <= kMostTapsForFewCases && is_small(operands.images) &&
         is_small(operands.weights) &&
         (reach(&Extent::y) * problem.source().width + reach(&Extent::x)) * operands.images.stride() <= kMaxRows;
}

}  // namespace cudaconv::sm80
