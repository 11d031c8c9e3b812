// The fusion pass: rewrites of a program that save passes over memory.
#pragma once

#include "convnet/plan/program.h"

namespace convnet {

enum class Fusion : std::uint8_t {
  kNone,
  kExact,  // only rewrites that change no bit
  kAll,    // also those that add a sum's terms in another order, which only the tensor-core back ends have
};

/// `backend` is the resolved one.
void fuse(Program& program, Fusion fusion, cudaconv::Backend backend);

}  // namespace convnet
