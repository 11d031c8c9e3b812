// The earlier path of this header.
#pragma once

#include "convnet/checkpoint/checkpoint.h"  // IWYU pragma: export
