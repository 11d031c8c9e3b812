// A checkpoint is one safetensors file. docs/checkpoints.md gives the format. Nothing in one is ever evaluated.
#pragma once

#include <filesystem>
#include <span>

#include "convnet/runtime/snapshot.h"

namespace convnet {

void write_checkpoint(const std::filesystem::path& path, const Snapshot& snapshot);

/// What that file would hold.
std::string checkpoint_bytes(const Snapshot& snapshot);

/// Throws CheckpointError unless the snapshot is one that a Net can be made from: DamageError, if that is the cause.
Snapshot read_checkpoint(const std::filesystem::path& path);

/// From the bytes of such a file.
Snapshot read_checkpoint(std::span<const std::byte> bytes);

/// Equal for two that a checkpoint would store alike.
std::string fingerprint(const Preprocessing& preprocessing);

}  // namespace convnet
