// Page-locked host memory, which a GPU copies from at the full speed of its bus. Not part of the public interface.
#pragma once

#include "nvmatrix/memory.h"

namespace nvmatrix {

namespace gpu {
std::shared_ptr<void> allocate_pinned(Device device, Index bytes);
}

/// Uninitialised host memory for copies to `device`. For the CPU it is ordinary memory.
inline std::shared_ptr<void> allocate_pinned(Device device, Index bytes) {
  return device.is_gpu() && bytes > 0 ? gpu::allocate_pinned(device, bytes) : allocate(device, bytes);
}

}  // namespace nvmatrix
