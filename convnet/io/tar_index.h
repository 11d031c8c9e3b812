// Where the files in a tar archive lie, from its headers alone. It reads the ustar, GNU and pax formats.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

struct TarMember {
  std::string name;
  Index offset, bytes;
};

/// The regular files, in order. Throws DataError if the archive is damaged or cut short, or holds links.
std::vector<TarMember> index_tar(const std::filesystem::path& path);

}  // namespace convnet
