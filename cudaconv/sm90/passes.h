// The kernels of the sm90 back end: TMA and wgmma, in bfloat16, for any shape. All operands must be aligned.
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/sm90/image_plan.h"

namespace cudaconv::sm90 {

struct ImageOperands {
  const NVMatrix& images;
  const NVMatrix& weights;  // see image_pass()
  const NVMatrix* bias = nullptr;
  const NVMatrix* winners = nullptr;
};

/// The weights are turned for an input gradient. A box of them starts at a whole pack, so groups that do not must be
/// apart: one below the other in each bank, as they are when turned. The epilogue cannot both accumulate and gate.
void image_pass(const ConvCall& call, const ImageProblem& problem, const ImageOperands& operands, const Output& out);

void set_groups_apart(const ConvCall& call, const NVMatrix& weights, const NVMatrix& apart);

/// `db` is null, or has one value for each filter of each bank.
void weight_pass(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, const NVMatrix* db,
                 bool accumulate);

}  // namespace cudaconv::sm90
