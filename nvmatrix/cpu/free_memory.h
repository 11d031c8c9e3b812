// How much more memory this process can use.
#pragma once

#include "nvmatrix/dtype.h"

namespace nvmatrix::cpu {

/// The least of what the system has available with swap, the container's limit, and the room under `ulimit -v`.
Index free_bytes();

}  // namespace nvmatrix::cpu
