// The kernels behind depthwise.h, whose operands have been checked.
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/depthwise.h"
#include "cudaconv/whole_images.h"

namespace cudaconv::sm80 {

inline bool fprop_takes(const Epilogue& epilogue) { return !epilogue.accumulate && epilogue.mask() == nullptr; }

inline bool dgrad_takes(const Epilogue& epilogue) {
  return !epilogue.rectify && (epilogue.mask() == nullptr || is_whole(*epilogue.mask()));
}

void depthwise_fprop(Context& context, const ConvShape& shape, const NVMatrix& x, const Normalising* before,
                     const NVMatrix& weights, const NVMatrix* bias, const Output& y, const NVMatrix* sums);

void depthwise_grads(Context& context, const ConvShape& shape, const NVMatrix& dy, const DepthwiseGrads& grads);

/// For the plain passes.
const ConvBackend* tiled_depthwise_backend();

}  // namespace cudaconv::sm80
