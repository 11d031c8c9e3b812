// Keeps other runs out of a folder. The system lets go of the lock when the process ends, however it ends.
#pragma once

#include <filesystem>

namespace convnet {

class FolderLock {
 public:
  /// Throws CheckpointError if another run has the folder, or if no file can be made in it.
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  FolderLock(FolderLock&&) = delete;
  FolderLock& operator=(FolderLock&&) = delete;
  ~FolderLock();

 private:
  bool try_lock(const std::filesystem::path& folder);

  std::filesystem::path file_;
  int descriptor_ = -1;
};

}  // namespace convnet
