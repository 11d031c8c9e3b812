// Stands in for the sm90 back end in a build that leaves it out.
#include "cudaconv/sm90/kernels.h"

namespace cudaconv {

const ConvBackend* sm90_backend() { return nullptr; }

// resolve_backend() refuses the back end before this is reached.
// NOLINTNEXTLINE(readability-named-parameter)
void sm90::fprop_of_whole_images(const ConvCall&, const FpropProblem&, const FpropOperands&, const Output&) {
  throw nvmatrix::DeviceError("this build has no sm90 back end");
}

}  // namespace cudaconv
