// A layer's settings, checked against its keys and read as typed values.
#pragma once

#include "convnet/config/schedule.h"
#include "convnet/config/spec.h"

namespace convnet {

class Options {
 public:
  /// Throws ConfigError if a value is wrong for its key. A key that the spec lacks takes its default.
  Options(const LayerSpec& layer, const Keys& keys, Dialect dialect);

  /// The same for a layer of `net`. It also writes the defaults into the layer, so that a checkpoint keeps them.
  static Options settle(LayerSpec& layer, const Keys& keys, const NetSpec& net);

  /// How many values the key has: 0 if it is unset, and one for each input if it is a per-input key.
  int count(const std::string& key) const { return static_cast<int>(values_.at(key).size()); }
  bool has(const std::string& key) const { return count(key) > 0; }

  const std::string& text(const std::string& key, int item = 0) const { return values_.at(key).at(item); }
  int integer(const std::string& key, int item = 0) const;
  double real(const std::string& key, int item = 0) const;
  bool flag(const std::string& key, int item = 0) const;
  Schedule schedule(const std::string& key, int item = 0) const;

  /// Throws a ConfigError at the line of the key.
  template <class... Parts>
  [[noreturn]] void fail(const std::string& key, const Parts&... parts) const {
    const auto setting = layer_.settings.find(key);
    layer_.fail_at(setting == layer_.settings.end() ? "" : setting->second.where, parts...);
  }

 private:
  std::vector<std::string> items_of(const Key& key, const std::string& text) const;
  void check(const Key& key, std::string& item) const;

  const LayerSpec& layer_;
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace convnet
