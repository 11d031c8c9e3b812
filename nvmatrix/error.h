// The exceptions of the matrix library. Everything that the project throws derives from Error.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace nvmatrix {

/// Joins the printed forms of its arguments.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(const Parts&... parts) : std::runtime_error(concat(parts...)) {}
};

/// An operand's shape, type or device does not suit the operation.
class OperandError : public Error {
 public:
  using Error::Error;
};

/// A device, its driver, its memory or one of its libraries is missing or has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// An allocation failed. Nothing is broken, so a smaller one may be tried.
class OutOfMemoryError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

}  // namespace nvmatrix
