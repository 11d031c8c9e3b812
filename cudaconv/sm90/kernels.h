// The kernels of the sm90 back end: TMA and wgmma, in bfloat16, for any shape.
#pragma once

#include "cudaconv/gpu/banks.h"
#include "cudaconv/sm90/fprop_plan.h"
#include "cudaconv/sm90/wgrad_plan.h"
#include "cudaconv/stem.h"

namespace cudaconv::sm90 {

FpropKernel fprop;
WgradKernel wgrad;

/// fprop() takes it for small layers.
void gathering_fprop(const ConvCall& call, const GatheringTile& tile, const FpropProblem& problem,
                     const FpropOperands& operands, const Output& out);

/// wgrad() takes it where lines would be short or misaligned.
void gathering_wgrad(const ConvCall& call, const GatheringWgradCut& cut, const NVMatrix& x, const NVMatrix& dy,
                     const ParameterGrads& grads);

void stem_fprop(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* scales,
                const StemResults& results);
void stem_wgrad(Context& context, const Stem& shape, const NVMatrix& x, const NVMatrix& weights,
                const StemGradient& gradient, const ParameterGrads& grads);
void pooled_wgrad(Context& context, const ConvShape& conv, const NVMatrix& x, const NVMatrix& dy,
                  const NVMatrix& argmax, const ParameterGrads& grads);

}  // namespace cudaconv::sm90
