// The kernels of the sm90 back end: TMA and wgmma, in bfloat16, for any shape. All operands must be aligned.
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/sm90/fprop_plan.h"

namespace cudaconv::sm90 {

struct FpropOperands {
  const NVMatrix& images;
  const NVMatrix& weights;  // see fprop()
  const NVMatrix* bias = nullptr;
  const NVMatrix* argmax = nullptr;
  LongEpilogue epilogue{};
};

/// The weights are flipped for an input gradient. A box of them starts at a whole pack, so groups that do not must be
/// apart: one below the other in each bank, as they are when flipped. The epilogue cannot both accumulate and mask.
void fprop(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands, const Output& out);

/// The same for any weights and any Output. Only the images must be whole.
void fprop_of_whole_images(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                           const Output& out);

void set_groups_apart(const ConvCall& call, const NVMatrix& weights, const NVMatrix& apart);

/// `db` is null, or has one value for each filter of each bank.
void wgrad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, const NVMatrix* db,
           bool accumulate);

}  // namespace cudaconv::sm90
