// The earlier path of this header.
#pragma once

#include "convnet/runtime/costs.h"  // IWYU pragma: export
