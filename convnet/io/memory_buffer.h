// Lets a stream read and seek in bytes that it does not own, as C++23's std::spanbuf does.
#pragma once

#include <span>
#include <streambuf>

namespace convnet {

class MemoryBuffer final : public std::streambuf {
 public:
  explicit MemoryBuffer(std::span<const std::byte> bytes) {
    char* const first = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
    setg(first, first, first + bytes.size());
  }

 protected:
  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode mode) override {
    const char* const origin = from == std::ios::beg ? eback() : from == std::ios::cur ? gptr() : egptr();
    return seekpos(origin - eback() + offset, mode);
  }

  pos_type seekpos(pos_type place, std::ios::openmode /*mode*/) override {
    if (place < 0 || place > egptr() - eback()) return {-1};
    setg(eback(), eback() + static_cast<off_type>(place), egptr());
    return place;
  }
};

}  // namespace convnet
