// A library loaded at run time, and kept until the process ends.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nvmatrix/error.h"

namespace nvmatrix {

class SharedLibrary {
 public:
  enum class Names : std::uint8_t { kPrivate, kGlobal };

  /// Opens the first candidate that loads, or throws with each one's failure and the `cure`.
  SharedLibrary(const std::string& title, const std::vector<std::string>& candidates, const std::string& cure,
                Names names = Names::kPrivate);

  const std::string& file() const { return file_; }

  /// Null if the library lacks the function.
  template <class Function>
  Function find(const std::string& name) const {
    return reinterpret_cast<Function>(address_of(name));
  }

  template <class Function>
  Function get(const std::string& name) const {
    if (const auto function = find<Function>(name)) return function;
    throw DeviceError(file_, " has no function ", name);
  }

 private:
  void* address_of(const std::string& name) const;

  void* handle_ = nullptr;
  std::string file_;
};

}  // namespace nvmatrix
