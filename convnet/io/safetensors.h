// The safetensors format: an 8-byte little-endian length, a JSON header of that length, and the tensors' bytes.
#pragma once

#include <filesystem>
#include <istream>
#include <map>

#include "convnet/errors.h"

namespace convnet {

struct TensorFile {
  std::map<std::string, std::string> metadata;
  std::map<std::string, NVMatrix>
      tensors;  // dense and on the CPU; one of another rank is read as its first side by the rest
};

void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

/// Throws CheckpointError, which calls the source `name`. It allocates no more than the stream holds.
TensorFile read_safetensors(std::istream& stream, const std::string& name);

}  // namespace convnet
