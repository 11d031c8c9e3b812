// The earlier path of this header.
#pragma once

#include "convnet/layers/read_config.h"  // IWYU pragma: export
