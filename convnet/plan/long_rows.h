// Where a minibatch is one pack short of whole lines of TMA, rows get that pack as padding, if the convolutions then
// take the padding for cases.
#pragma once

#include "convnet/ops/op.h"

namespace convnet {

/// For a program that has not been fused. Returns false, and does nothing, if its rows would not gain.
bool lengthen_rows(Program& program);

/// After fusion: whether every kernel can work on those rows, and the convolutions at full speed.
bool takes_long_rows(const Program& program);

/// After fusion, for any minibatch: a stem's input gets rows of whole lines, if only the gather touches it besides.
void align_input_of_stem(Program& program);

}  // namespace convnet
