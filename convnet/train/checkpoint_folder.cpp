#include "convnet/train/checkpoint_folder.h"

#include <unistd.h>

#include <cerrno>

#include "convnet/config/text.h"
#include "convnet/io/checkpoint.h"

namespace convnet {

namespace fs = std::filesystem;

CheckpointFolder::CheckpointFolder(fs::path folder, Index kept_bytes)
    : folder_(std::move(folder)), kept_bytes_(kept_bytes) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (!error && access(folder_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) throw CheckpointError("cannot save checkpoints in ", folder_.string(), ": ", error.message());
}

void CheckpointFolder::adopt(const fs::path& file) {
  const std::vector<std::string> parts = split(file.filename().string(), '.');
  const bool has_usual_name =
      parts.size() == 3 && parse_integer(parts[0]) && parse_integer(parts[1]) && parts[2] == "safetensors";
  std::error_code error;
  if (has_usual_name && fs::equivalent(folder_ / file.filename(), file, error))
    own_files_.push_back(folder_ / file.filename());
}

fs::path CheckpointFolder::save(const Snapshot& snapshot) {
  const Position& position = snapshot.record.position;
  fs::path file = folder_ / concat(position.epoch, '.', std::max(position.batch, 0), ".safetensors");
  write_checkpoint(file, snapshot);
  std::erase(own_files_, file);
  own_files_.push_back(file);
  std::error_code error;
  const auto size = static_cast<Index>(fs::file_size(file, error));
  while (own_files_.size() > 1 && std::ssize(own_files_) * size > kept_bytes_) {
    fs::remove(own_files_.front(), error);
    own_files_.erase(own_files_.begin());
  }
  return file;
}

}  // namespace convnet
