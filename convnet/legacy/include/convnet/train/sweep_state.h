// The earlier path of this header.
#pragma once

#include "convnet/runtime/sweep_state.h"  // IWYU pragma: export
