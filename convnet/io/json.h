// The JSON library, as the project uses it. For source files only: it is slow to compile.
#pragma once

#include <nlohmann/json.hpp>

namespace convnet {

using Json = nlohmann::json;

inline std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Throws Json::exception, also for nesting deep enough to overflow the stack later.
inline Json parse_json(std::string_view text) {
  constexpr int kMaxDepth = 32;
  // Counted here, since with a callback the library's time grows with the square of an object's entries.
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++i;
    if (!in_string) depth += (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
    if (depth > kMaxDepth) throw Json::other_error::create(500, "nested too deeply", static_cast<const Json*>(nullptr));
  }
  return Json::parse(text);
}

}  // namespace convnet
