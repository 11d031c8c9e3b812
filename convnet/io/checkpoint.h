// A checkpoint is one safetensors file. docs/checkpoints.md gives the format. Nothing in one is ever evaluated.
#pragma once

#include <filesystem>
#include <istream>

#include "convnet/train/snapshot.h"

namespace convnet {

inline constexpr int kCheckpointFormat = 1;

void write_checkpoint(const std::filesystem::path& path, const Snapshot& snapshot);

/// Throws CheckpointError unless the snapshot is one that a Net can be made from.
Snapshot read_checkpoint(const std::filesystem::path& path);
Snapshot read_checkpoint(std::istream& stream, const std::string& name);

}  // namespace convnet
