// The declaration of a config key. It gives the reader, the checks and the reference page.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

/// cuda-convnet's files, cuda-convnet2's, and ours.
enum class Dialect : std::uint8_t { kV1 = 1, kV2 = 2, kV3 = 4 };

std::string_view name_of(Dialect dialect);
Dialect parse_dialect(std::string_view name);

/// A set of dialects.
using Dialects = unsigned;
inline constexpr Dialects kV1 = 1, kV2 = 2, kV3 = 4;
inline constexpr Dialects kOld = kV1 | kV2;
inline constexpr Dialects kEveryDialect = kOld | kV3;

constexpr bool contains(Dialects set, Dialect dialect) { return (set & static_cast<unsigned>(dialect)) != 0; }

struct Key {
  enum class Kind : std::uint8_t { kInteger, kReal, kFlag, kChoice, kText, kSchedule };
  enum class Count : std::uint8_t { kOne, kPerInput, kList };

  static Key integer(std::string name, std::string meaning);
  static Key real(std::string name, std::string meaning);
  static Key flag(std::string name, std::string meaning);
  static Key choice(std::string name, std::vector<std::string> choices, std::string meaning);
  static Key text(std::string name, std::string meaning);
  static Key schedule(std::string name, std::string meaning);

  /// One that the originals read and that changes nothing here.
  static Key unused(std::string name, std::string meaning);

  Key& from(double least_value);
  Key& range(double least_value, double most_value);
  Key& per_input();
  Key& list();

  /// It belongs in the parameter file, and so may change when training resumes.
  Key& parameter();

  /// The value if the key is left out. An empty one means that it then has none. Without this, it is required.
  Key& otherwise(std::string value);

  /// The same, for these dialects alone. It also holds where a dialect does not read the key.
  Key& otherwise_in(Dialects dialects, std::string value);

  /// A higher least value, for these dialects alone.
  Key& from_in(Dialects dialects, double least_value);

  Key& required_in(Dialects dialects);
  Key& only_in(Dialects dialects);

  /// What cuda-convnet's files call it, now or once, and in which file. The definition file is searched last.
  Key& in_v1_definition(std::string v1_name, bool in_usual_place_too);

  std::optional<std::string> fallback_for(Dialect dialect) const;

  std::string name;
  std::string meaning;
  Kind kind = Kind::kText;
  Count count = Count::kOne;
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  std::vector<std::string> choices;
  bool is_parameter = false;
  std::optional<std::string> fallback;
  Dialects special = 0;  // those that take `special_fallback`
  std::string special_fallback;
  Dialects required = 0;
  Dialects readers = kEveryDialect;
  std::string v1_definition_name;
  bool v1_reads_usual_place = true;
  Dialects stricter = 0;  // those that start at `stricter_least`
  double stricter_least = 0;
};

using Keys = std::vector<Key>;

inline Keys operator+(Keys first, const Keys& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace convnet
