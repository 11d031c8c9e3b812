#include "convnet/io/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "convnet/errors.h"

namespace convnet {
namespace {

constexpr std::string_view kPartialSuffix = ".convnet-partial";

// Leaves room for the rest of a partial file's name.
constexpr std::size_t kMaxNameBytes = 200;

// Until then a power cut could undo the rename, after the older checkpoint has been removed.
void flush_folder_of(const std::filesystem::path& path) {
  const int folder = open(path.has_parent_path() ? path.parent_path().c_str() : ".", O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  static_cast<void>(fsync(folder));  // not every file system can
  close(folder);
}

}  // namespace

void write_atomically(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  const std::string partial = path.parent_path() / concat('.', path.filename().string().substr(0, kMaxNameBytes), '.',
                                                          std::random_device{}(), kPartialSuffix);
  std::FILE* file = std::fopen(partial.c_str(), "wbxe");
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
  if (failure == 0) return flush_folder_of(path);
  static_cast<void>(std::remove(partial.c_str()));
  throw CheckpointError("cannot write ", path.string(), ": ", std::strerror(failure));
}

std::optional<std::string> target_of_partial(std::string_view name) {
  if (!name.starts_with('.') || !name.ends_with(kPartialSuffix)) return std::nullopt;
  name.remove_suffix(kPartialSuffix.size());
  const std::size_t end = name.rfind('.');
  return end == 0 || end == std::string_view::npos ? std::nullopt : std::optional(std::string(name.substr(1, end - 1)));
}

}  // namespace convnet
