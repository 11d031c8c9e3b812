// Reading values as people type them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);

/// Splits at separators that are not within brackets, and trims each item.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// Nothing unless the whole text is one finite number.
std::optional<double> parse_real(std::string_view text);
std::optional<Index> parse_integer(std::string_view text);
std::optional<bool> parse_flag(std::string_view text);

/// `name[arguments]` or a bare `name`; nothing if the brackets are wrong.
struct Call {
  std::string name;
  std::string arguments;
};
std::optional<Call> parse_call(std::string_view text);

/// "; did you mean 'x'?" if one of the names is a likely slip away, and else nothing.
std::string suggest(std::string_view typed, const std::vector<std::string>& names);

}  // namespace convnet
