#include "convnet/checkpoint/seal.h"

#include <algorithm>
#include <iomanip>

#include "convnet/config/text.h"
#include "convnet/io/crc32.h"

namespace convnet {
namespace {

constexpr const char* kFormatKey = "convnet.format";
constexpr const char* kChecksumKey = "convnet.crc32";

// Over the content and not the file's bytes, so that it still holds after another safetensors writer has copied it.
std::string checksum(const TensorFile& file) {
  std::uint32_t crc = 0;
  for (const auto& [key, value] : file.metadata) {
    if (key != kChecksumKey) crc = crc32(concat(key, '\n', value, '\n'), crc);
  }
  for (const auto& [name, matrix] : file.tensors) {
    crc = crc32(concat(name, '\n', type_name(matrix.dtype()), ' ', matrix.rows(), ' ', matrix.cols(), '\n'), crc);
    crc = crc32(bytes_in(matrix), crc);
  }
  return concat(std::hex, std::setw(8), std::setfill('0'), crc);
}

void check_format(const Metadata& metadata) {
  if (std::ranges::none_of(metadata, [](const auto& entry) { return entry.first.starts_with("convnet."); }))
    throw CheckpointError("it is a safetensors file, but not a checkpoint of convnet");
  const auto format = metadata.contains(kFormatKey) ? parse_integer(metadata.at(kFormatKey)) : std::nullopt;
  if (!format || *format < 1) throw DamageError("it has no format number");
  if (*format > kCheckpointFormat) {
    throw CheckpointError("it has format ", *format, ", and this release reads format ", kCheckpointFormat,
                          "; upgrade convnet. If no newer release wrote it, it is damaged");
  }
}

}  // namespace

void seal(TensorFile& file) {
  file.metadata[kFormatKey] = concat(kCheckpointFormat);
  file.metadata[kChecksumKey] = checksum(file);
}

TensorFile read_sealed(std::istream& stream) {
  TensorFile file = read_safetensors(stream, check_format);
  // Whoever edits a checkpoint removes its checksum. If the key itself were damaged, there would be a fourth one.
  const bool was_edited = !file.metadata.contains(kChecksumKey) && file.metadata.size() <= 3;
  if (!was_edited && file.metadata[kChecksumKey] != checksum(file))
    throw DamageError("its content does not match its checksum");
  return file;
}

}  // namespace convnet
