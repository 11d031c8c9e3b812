// Masks are checked before every pass over them, so bytes take a loop that is vectorised and shared among the cores.
#pragma once

#include "convnet/errors.h"

namespace convnet {

/// Whether each byte of a matrix on the host is below `classes`, or is `ignored`.
bool are_labels(const NVMatrix& bytes, int classes, int ignored);

}  // namespace convnet
