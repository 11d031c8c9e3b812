// With a ragged number of cases, convolutions are fastest if they take each row's padding for further cases. That is
// always sound for a pass that keeps cases apart. A sum over cases needs to know that the padding adds nothing.
#pragma once

#include "convnet/ops/op.h"

namespace convnet {

/// For a fused program on the tensor cores. It gives those passes views that show the padding.
void take_padding_as_cases(Program& program);

}  // namespace convnet
