// Stands in for the sm80 back end in a build that leaves it out.
#include "cudaconv/gpu/resident_plan.h"
#include "cudaconv/sm80/depthwise_kernels.h"
#include "cudaconv/sm80/kernels.h"

namespace cudaconv {

const ConvBackend* sm80_backend() { return nullptr; }
const resident::Conv1x1Kernels* resident::sm80_kernels() { return nullptr; }
const ConvBackend* sm80::tiled_depthwise_backend() { return nullptr; }

// resolve_backend() refuses the back end before these are reached.
// NOLINTBEGIN(readability-named-parameter)
void sm80::depthwise_fprop(Context&, const ConvShape&, const NVMatrix&, const Normalising*, const NVMatrix&,
                           const NVMatrix*, const Output&, const NVMatrix*) {
  throw nvmatrix::DeviceError("this build has no sm80 back end");
}

void sm80::depthwise_grads(Context&, const ConvShape&, const NVMatrix&, const DepthwiseGrads&) {
  throw nvmatrix::DeviceError("this build has no sm80 back end");
}

void sm80::stem_fprop(Context&, const Stem&, const NVMatrix&, const NVMatrix&, const NVMatrix*, const StemResults&) {
  throw nvmatrix::DeviceError("this build has no sm80 back end");
}

void sm80::stem_wgrad(Context&, const Stem&, const NVMatrix&, const NVMatrix&, const StemGradient&,
                      const ParameterGrads&) {
  throw nvmatrix::DeviceError("this build has no sm80 back end");
}

void sm80::pooled_wgrad(Context&, const ConvShape&, const NVMatrix&, const NVMatrix&, const NVMatrix&,
                        const ParameterGrads&) {
  throw nvmatrix::DeviceError("this build has no sm80 back end");
}
// NOLINTEND(readability-named-parameter)

}  // namespace cudaconv
