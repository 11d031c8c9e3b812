// Turns CUDA's status codes into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <source_location>

#include "nvmatrix/context.h"

namespace nvmatrix::gpu {

void check(cudaError_t status, const char* action, std::source_location where = std::source_location::current());

/// The context's stream, with its device made current on the calling thread.
cudaStream_t activate(Context& context);

}  // namespace nvmatrix::gpu
