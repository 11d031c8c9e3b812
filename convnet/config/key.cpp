#include "convnet/config/key.h"

#include <utility>

namespace convnet {
namespace {

// Sums and small multiples of two values still fit an int.
constexpr double kLargestInteger = 1e9;

Key make(Key::Kind kind, std::string name, std::string meaning) {
  Key key;
  key.kind = kind;
  key.name = std::move(name);
  key.meaning = std::move(meaning);
  return key;
}

}  // namespace

std::string_view name_of(Dialect dialect) {
  if (dialect == Dialect::kV1) return "v1";
  return dialect == Dialect::kV2 ? "v2" : "v3";
}

Dialect parse_dialect(std::string_view name) {
  for (const Dialect dialect : {Dialect::kV1, Dialect::kV2, Dialect::kV3}) {
    if (name == name_of(dialect)) return dialect;
  }
  throw ConfigError("unknown dialect '", name, "'; use v1, v2 or v3");
}

Key Key::integer(std::string name, std::string meaning) {
  return make(Kind::kInteger, std::move(name), std::move(meaning)).range(-kLargestInteger, kLargestInteger);
}

Key Key::real(std::string name, std::string meaning) { return make(Kind::kReal, std::move(name), std::move(meaning)); }
Key Key::flag(std::string name, std::string meaning) { return make(Kind::kFlag, std::move(name), std::move(meaning)); }
Key Key::text(std::string name, std::string meaning) { return make(Kind::kText, std::move(name), std::move(meaning)); }

Key Key::schedule(std::string name, std::string meaning) {
  return make(Kind::kSchedule, std::move(name), std::move(meaning));
}

Key Key::choice(std::string name, std::vector<std::string> choices, std::string meaning) {
  Key key = make(Kind::kChoice, std::move(name), std::move(meaning));
  key.choices = std::move(choices);
  return key;
}

Key Key::unused(std::string name, std::string meaning) {
  return text(std::move(name), std::move(meaning)).otherwise("");
}

Key& Key::from(double least_value) { return range(least_value, most); }

Key& Key::range(double least_value, double most_value) {
  least = least_value;
  most = most_value;
  return *this;
}

Key& Key::per_input() {
  count = Count::kPerInput;
  return *this;
}

Key& Key::list() {
  count = Count::kList;
  return *this;
}

Key& Key::parameter() {
  is_parameter = true;
  return *this;
}

Key& Key::otherwise(std::string value) {
  fallback = std::move(value);
  return *this;
}

Key& Key::otherwise_in(Dialects dialects, std::string value) {
  special = dialects;
  special_fallback = std::move(value);
  return *this;
}

Key& Key::from_in(Dialects dialects, double least_value) {
  stricter = dialects;
  stricter_least = least_value;
  return *this;
}

Key& Key::required_in(Dialects dialects) {
  required = dialects;
  return *this;
}

Key& Key::only_in(Dialects dialects) {
  readers = dialects;
  return *this;
}

Key& Key::in_v1_definition(std::string v1_name, bool in_usual_place_too) {
  v1_definition_name = std::move(v1_name);
  v1_reads_usual_place = in_usual_place_too;
  return *this;
}

std::optional<std::string> Key::fallback_for(Dialect dialect) const {
  if (contains(required, dialect)) return std::nullopt;
  return contains(special, dialect) ? special_fallback : fallback;
}

}  // namespace convnet
