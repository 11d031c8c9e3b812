// The fusion pass. It changes no result.
#pragma once

#include "convnet/plan/program.h"

namespace convnet {

/// Folds each ReLU, forward and backward, into the epilogue of the operation that last wrote its input, where nothing
/// else reads that input.
void fuse(Program& program);

}  // namespace convnet
