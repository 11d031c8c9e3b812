// The simt back end: any GPU, any shape, float32 or bfloat16, through textures or restrict pointers.
#pragma once

#include "cudaconv/conv_backend.h"

namespace cudaconv::simt {

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y);
void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx);
void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate);

}  // namespace cudaconv::simt
