// Stands in for the GPU's own kernels in a build without CUDA, where nothing chooses them.
#include "cudaconv/conv_backend.h"
#include "cudaconv/gpu/norm_tiles.h"

namespace cudaconv {

const ConvBackend* depthwise_backend() { return nullptr; }

// NOLINTBEGIN(readability-named-parameter)
void norm_tiles_forward(Context&, const CrossMapNorm&, const NVMatrix&, const Output&) {
  throw nvmatrix::DeviceError("this build has no CUDA");
}

void norm_tiles_backward(Context&, const CrossMapNorm&, const NVMatrix&, const NVMatrix&, const Output&) {
  throw nvmatrix::DeviceError("this build has no CUDA");
}

void norm_tiles_pooled_forward(Context&, const CrossMapNorm&, const PoolShape&, const NVMatrix&, const Output&,
                               const NVMatrix*) {
  throw nvmatrix::DeviceError("this build has no CUDA");
}

void norm_tiles_pooled_backward(Context&, const CrossMapNorm&, const PoolShape&, const NVMatrix&, const NVMatrix&,
                                const NVMatrix&, const Output&) {
  throw nvmatrix::DeviceError("this build has no CUDA");
}
// NOLINTEND(readability-named-parameter)

}  // namespace cudaconv
