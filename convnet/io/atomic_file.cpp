#include "convnet/io/atomic_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "convnet/errors.h"

namespace convnet {

void write_atomically(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  const std::string partial = path.parent_path() / concat(".convnet-", std::random_device{}(), ".partial");
  std::FILE* file = std::fopen(partial.c_str(), "wbx");
  if (file == nullptr) throw CheckpointError("cannot write ", path.string(), ": ", std::strerror(errno));
  int failure = 0;
  const auto note = [&](bool succeeded) {
    if (!succeeded && failure == 0) failure = errno != 0 ? errno : EIO;
  };
  for (const std::string_view piece : pieces)
    note(failure != 0 || piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1);
  note(std::fflush(file) == 0 && fsync(fileno(file)) == 0);
  note(std::fclose(file) == 0);
  if (failure == 0) note(std::rename(partial.c_str(), path.c_str()) == 0);
  if (failure == 0) return;
  static_cast<void>(std::remove(partial.c_str()));
  throw CheckpointError("cannot write ", path.string(), ": ", std::strerror(failure));
}

}  // namespace convnet
