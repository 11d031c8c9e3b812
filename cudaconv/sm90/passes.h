// The kernels of the sm90 back end: TMA and wgmma, in bfloat16, for any shape. All operands must be aligned.
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/sm90/image_plan.h"

namespace cudaconv::sm90 {

struct ImageOperands {
  const NVMatrix& images;
  const NVMatrix& weights;  // turned, for an input gradient
  const NVMatrix* bias = nullptr;
  const NVMatrix* winners = nullptr;
};

/// A gate must have the stride of the output.
void image_pass(const ConvCall& call, const ImageProblem& problem, const ImageOperands& operands, const Output& out);

/// `db` is null, or has one value for each filter of each bank.
void weight_pass(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, const NVMatrix* db,
                 bool accumulate);

}  // namespace cudaconv::sm90
