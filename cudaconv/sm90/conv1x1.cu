// The kernels of conv1x1.h, on wgmma.
#include "cudaconv/gpu/conv1x1_backward.cuh"
#include "cudaconv/gpu/conv1x1_forward.cuh"
#include "cudaconv/sm90/resident_products.cuh"

namespace cudaconv::resident {

const Conv1x1Kernels* sm90_kernels() {
  static constexpr Conv1x1Kernels kKernels{forward<WgmmaProducts>, backward<WgmmaProducts>};
  return &kKernels;
}

}  // namespace cudaconv::resident
