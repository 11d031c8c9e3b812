// The rules of fusion for batch normalisation. They change no bit.
#pragma once

#include "convnet/plan/editor.h"

namespace convnet {

/// Each takes in the sum and the neuron that follow it, forward and backward.
void fuse_batch_norms(Editor& editor);

}  // namespace convnet
