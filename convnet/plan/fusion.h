// The fusion pass: rewrites of a program that save passes over memory.
#pragma once

#include "convnet/plan/program.h"
#include "convnet/run_options.h"

namespace convnet {

/// `backend` is the resolved one.
void fuse(Program& program, Fusion fusion, cudaconv::Backend backend);

}  // namespace convnet
