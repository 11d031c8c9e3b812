// Stands in for the sm90 back end in a build that leaves it out.
#include "cudaconv/gpu/resident_plan.h"
#include "cudaconv/sm90/kernels.h"

namespace cudaconv {
namespace {

[[noreturn]] void refuse() { throw nvmatrix::DeviceError("this build has no sm90 back end"); }

}  // namespace

const ConvBackend* sm90_backend() { return nullptr; }
const resident::Conv1x1Kernels* resident::sm90_kernels() { return nullptr; }

// resolve_backend() refuses the back end before these are reached.
// NOLINTBEGIN(readability-named-parameter)
void sm90::stem_fprop(Context&, const Stem&, const NVMatrix&, const NVMatrix&, const NVMatrix*, const StemResults&) {
  refuse();
}

void sm90::stem_wgrad(Context&, const Stem&, const NVMatrix&, const NVMatrix&, const StemGradient&,
                      const ParameterGrads&) {
  refuse();
}

void sm90::pooled_wgrad(Context&, const ConvShape&, const NVMatrix&, const NVMatrix&, const NVMatrix&,
                        const ParameterGrads&) {
  refuse();
}
// NOLINTEND(readability-named-parameter)

}  // namespace cudaconv
