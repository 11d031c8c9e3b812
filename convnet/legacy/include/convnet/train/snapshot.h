// The earlier path of this header.
#pragma once

#include "convnet/runtime/snapshot.h"  // IWYU pragma: export
