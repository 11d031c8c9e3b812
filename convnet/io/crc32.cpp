#include "convnet/io/crc32.h"

#include <zlib.h>

namespace convnet {

std::uint32_t crc32(std::string_view bytes, std::uint32_t before) {
  if (bytes.empty()) return before;  // for a null pointer, zlib would start again
  return static_cast<std::uint32_t>(crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace convnet
