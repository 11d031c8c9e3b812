// The folder of a run. It holds the newest checkpoint, as <epoch>.<batch>.safetensors.
#pragma once

#include <filesystem>

#include "convnet/train/snapshot.h"

namespace convnet {

class CheckpointFolder {
 public:
  /// Makes the folder, and throws CheckpointError if it cannot be written to. Older checkpoints are kept while all
  /// together take at most `kept_bytes`.
  explicit CheckpointFolder(std::filesystem::path folder, Index kept_bytes = 0);

  /// Lets a checkpoint that this run resumed from be removed like one that it saved, if it is in this folder under
  /// the usual name.
  void adopt(const std::filesystem::path& file);

  /// Once the new file is safely on disk, removes older ones that this run saved or adopted, and nothing else.
  std::filesystem::path save(const Snapshot& snapshot);

 private:
  std::filesystem::path folder_;
  Index kept_bytes_;
  std::vector<std::filesystem::path> own_files_;  // oldest first
};

}  // namespace convnet
