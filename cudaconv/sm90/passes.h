// The sm90 back end: TMA and wgmma, in bfloat16, for any shape. It reads the weights in their ordinary layout.
#pragma once

#include "cudaconv/conv_backend.h"

namespace cudaconv::sm90 {

// The inputs must be aligned.
void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y);
void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx);
void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate);

}  // namespace cudaconv::sm90
