// Rewrites a program so that it makes fewer passes over memory.
#pragma once

#include "convnet/ops/op.h"
#include "convnet/run_options.h"

namespace convnet {

/// `backend` is the resolved one.
void fuse(Program& program, Fusion fusion, Backend backend);

}  // namespace convnet
