// Loops on all CPU cores. OMP_NUM_THREADS limits how many.
#pragma once

#include <functional>

#include "nvmatrix/dtype.h"

namespace nvmatrix::cpu {

/// Calls body(begin, end) for the pieces of 0..count that are `grain` long. The pieces do not depend on the number
/// of threads, so neither do results. An exception from any piece reaches the caller.
void parallel_for(Index count, Index grain, const std::function<void(Index, Index)>& body);

int thread_count();

}  // namespace nvmatrix::cpu
