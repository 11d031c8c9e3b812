// Places a program's tensors in one block of memory. Tensors that are never live together may overlap.
#pragma once

#include "convnet/ops/op.h"

namespace convnet {

struct ArenaLayout {
  std::vector<Index>
      offsets;  // each fit for a texture; -1 for a tensor that is unused, is a view or has its own memory
  Index bytes = 0;
};

ArenaLayout lay_out(const Program& program);

}  // namespace convnet
