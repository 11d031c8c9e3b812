// The safetensors format: an 8-byte little-endian length, a JSON header of that length, and the tensors' bytes.
#pragma once

#include <filesystem>
#include <functional>
#include <istream>
#include <map>

#include "convnet/errors.h"

namespace convnet {

using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  Metadata metadata;
  /// Dense and on the CPU. One of another rank is read as its first side by the rest.
  std::map<std::string, NVMatrix> tensors;
};

/// As the format spells it, such as "F32".
std::string_view type_name(DType dtype);
std::string_view bytes_in(const NVMatrix& matrix);

void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

/// What write_safetensors() would write.
std::string safetensors_bytes(const TensorFile& file);

/// Throws DamageError or Json::exception. It allocates no more than the stream holds. `inspect` may refuse the file
/// before any tensor is read.
TensorFile read_safetensors(std::istream& stream, const std::function<void(const Metadata&)>& inspect);

}  // namespace convnet
