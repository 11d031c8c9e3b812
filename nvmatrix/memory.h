// Raw memory on any device.
#pragma once

#include <memory>

#include "nvmatrix/device.h"

namespace nvmatrix {

/// Allocations start at a multiple of this, which is what a texture needs on every GPU so far.
inline constexpr Index kAllocationAlignment = 512;

/// Uninitialised memory, freed with the last copy of the pointer. Null for zero bytes.
std::shared_ptr<void> allocate(Device device, Index bytes);

/// What the library holds now, on all devices together.
Index allocated_bytes();

}  // namespace nvmatrix
