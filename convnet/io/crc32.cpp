#include "convnet/io/crc32.h"

#include <array>

namespace convnet {
namespace {

constexpr std::uint32_t kReversedPolynomial = 0xedb88320;
constexpr std::size_t kBytesAtOnce = 16;

// Row i is what a byte adds to the remainder when i more bytes follow it.
constexpr auto kRemainders = [] {
  std::array<std::array<std::uint32_t, 256>, kBytesAtOnce> rows{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& row : rows) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * kReversedPolynomial;
      row[byte] = remainder;
    }
  }
  return rows;
}();

}  // namespace

std::uint32_t crc32(std::string_view bytes, std::uint32_t before) {
  std::uint32_t remainder = ~before;
  for (; bytes.size() >= kBytesAtOnce; bytes.remove_prefix(kBytesAtOnce)) {
    std::uint32_t next = 0;
    for (std::size_t i = 0; i < kBytesAtOnce; ++i) {
      const std::uint32_t carried = i < sizeof remainder ? remainder >> 8 * i : 0;
      next ^=
          kRemainders[kBytesAtOnce - 1 - i][static_cast<std::uint8_t>(carried ^ static_cast<std::uint8_t>(bytes[i]))];
    }
    remainder = next;
  }
  for (const char byte : bytes)
    remainder = remainder >> 8 ^ kRemainders[0][static_cast<std::uint8_t>(remainder ^ static_cast<std::uint8_t>(byte))];
  return ~remainder;
}

}  // namespace convnet
