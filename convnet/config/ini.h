// INI files as Python 2's SafeConfigParser read them, which cuda-convnet used. What that refused or misread and a
// person would expect to work is taken too: see docs/configs.md.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

inline constexpr Index kMaxConfigBytes = Index{4} << 20;

struct IniEntry {
  std::string key;  // as it was typed
  std::string value;
  int line = 0;
};

struct IniSection {
  std::string name;
  int line = 0;
  std::map<std::string, IniEntry> entries;  // by key in lower case
};

class IniFile {
 public:
  IniFile() = default;

  /// `name` is for messages.
  IniFile(std::string name, std::string_view bytes);
  static IniFile read(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  const std::vector<IniSection>& sections() const { return sections_; }
  const IniSection& defaults() const { return defaults_; }
  const IniSection* find(const std::string& section) const;

  /// The entry in the section, which may be null, or else in [DEFAULT]. Null if neither has it.
  const IniEntry* find(const IniSection* section, std::string_view key) const;

  /// The entry's value with each %(key)s replaced. The entries that it drew on are appended to `used`.
  std::string expand(const IniSection* section, const IniEntry& entry, std::vector<const IniEntry*>& used) const;

  /// A message for each key that a section gives again with another value. The last value holds.
  const std::vector<std::string>& repeats() const { return repeats_; }

  /// "file:line"
  std::string where(int line) const { return concat(name_, ':', line); }

 private:
  IniSection& open_section(std::string_view header, int line);

  std::string name_;
  std::vector<IniSection> sections_;
  std::map<std::string, std::size_t> places_;
  IniSection defaults_;
  std::vector<std::string> repeats_;
};

}  // namespace convnet
