#include "nvmatrix/memory.h"

#include <cstdlib>

#include "nvmatrix/gpu.h"

namespace nvmatrix {

std::shared_ptr<void> allocate(Device device, Index bytes) {
  if (bytes == 0) return nullptr;
  if (device.is_gpu()) {
    gpu_info(device);  // throws if the GPU is absent
    return gpu::allocate(device, bytes);
  }
  void* data = std::aligned_alloc(kAllocationAlignment, round_up(bytes, kAllocationAlignment));
  if (data == nullptr) throw DeviceError("the CPU is out of memory: ", bytes, " bytes needed");
  return {data, std::free};
}

}  // namespace nvmatrix
