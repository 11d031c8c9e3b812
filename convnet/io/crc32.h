// The CRC-32 of zlib, gzip and PNG, so that any language can check a file.
#pragma once

#include <cstdint>
#include <string_view>

namespace convnet {

/// Goes on from `before`, the CRC of the bytes ahead of these.
std::uint32_t crc32(std::string_view bytes, std::uint32_t before = 0);

}  // namespace convnet
