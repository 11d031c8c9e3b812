#include "nvmatrix/memory.h"

#include <atomic>
#include <cstdlib>

#include "nvmatrix/gpu.h"

namespace nvmatrix {

namespace {

std::atomic<Index> held_bytes = 0;

std::shared_ptr<void> take(Device device, Index bytes) {
  if (device.is_gpu()) {
    gpu_info(device);  // throws if the GPU is absent
    return gpu::allocate(device, bytes);
  }
  void* data = std::aligned_alloc(kAllocationAlignment, round_up(bytes, kAllocationAlignment));
  if (data == nullptr) throw DeviceError("the CPU is out of memory: ", bytes, " bytes needed");
  return {data, std::free};
}

}  // namespace

std::shared_ptr<void> allocate(Device device, Index bytes) {
  if (bytes == 0) return nullptr;
  std::shared_ptr<void> memory = take(device, bytes);
  void* data = memory.get();
  held_bytes += bytes;
  return {data, [memory = std::move(memory), bytes](void* /*data*/) { held_bytes -= bytes; }};
}

Index allocated_bytes() { return held_bytes; }

}  // namespace nvmatrix
