// A checkpoint's format number and checksum, which tell a whole file from a damaged, a newer or a foreign one.
#pragma once

#include "convnet/io/safetensors.h"

namespace convnet {

inline constexpr int kCheckpointFormat = 1;

void seal(TensorFile& file);

/// Throws CheckpointError for a file that is foreign or newer, and DamageError for one that is not as it was sealed.
TensorFile read_sealed(std::istream& stream);

}  // namespace convnet
