// The JSON library, as the project uses it. For source files only: it is slow to compile.
#pragma once

#include <nlohmann/json.hpp>

namespace convnet {

using Json = nlohmann::json;

inline std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Throws Json::exception, also for nesting deep enough to overflow the stack later.
inline Json parse_json(std::string_view text) {
  constexpr int kMaxDepth = 32;
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& value) {
    if (depth > kMaxDepth) throw Json::other_error::create(500, "nested too deeply", &value);
    return true;
  });
}

}  // namespace convnet
