// Stands in for the kernels that exist only on GPUs, in a build without CUDA.
#include "convnet/kernels/update.h"

namespace convnet {

void sgd_update_by_product(Context& /*context*/, const UpdateStep& /*step*/, const NVMatrix& /*x*/,
                           const NVMatrix& /*dy*/, const UpdateState& /*state*/) {
  throw DeviceError("this build has no CUDA");
}

}  // namespace convnet
