#include "nvmatrix/memory.h"

#include <atomic>
#include <cstdlib>

#include "nvmatrix/gpu.h"

namespace nvmatrix {

namespace {

std::atomic<Index> held_bytes = 0;

// Linux would grant a large block that it cannot back, and kill the process when it is filled.
constexpr Index kCheckedBytes = Index{1} << 28;

std::shared_ptr<void> take(Device device, Index bytes) {
  if (device.is_gpu()) {
    require_usable(device);
    return gpu::allocate(device, bytes);
  }
  const bool may_fit = bytes < kCheckedBytes || bytes <= free_memory_bytes(device);
  void* data = may_fit ? std::aligned_alloc(kAllocationAlignment, round_up(bytes, kAllocationAlignment)) : nullptr;
  if (data == nullptr)
    throw OutOfMemoryError("the CPU is out of memory: ", bytes, " bytes needed, ", free_memory_bytes(device), " free");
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
