// The earlier path of this header.
#pragma once

#include "convnet/comm/process_group.h"  // IWYU pragma: export
