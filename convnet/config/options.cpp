#include "convnet/config/options.h"

#include <algorithm>
#include <cmath>

#include "convnet/config/text.h"

namespace convnet {

Options::Options(const LayerSpec& layer, const Keys& keys, Dialect dialect) : layer_(layer) {
  for (const Key& key : keys) {
    const auto setting = layer.settings.find(key.name);
    const std::optional<std::string> text =
        setting != layer.settings.end() ? setting->second.text : key.fallback_for(dialect);
    if (!text) fail(key.name, "the key '", key.name, "' is missing (", key.meaning, ')');
    std::vector<std::string>& items = values_[key.name] = items_of(key, *text);
    for (std::string& item : items) check(key, item);
    for (int i = 0; contains(key.stricter, dialect) && i < std::ssize(items); ++i) {
      if (real(key.name, i) < key.stricter_least) fail(key.name, key.name, " starts at ", key.stricter_least);
    }
  }
  for (const auto& [name, setting] : layer.settings) {
    if (!values_.contains(name)) fail(name, "a layer of type ", layer.type, " has no key '", name, "'");
  }
}

Options Options::settle(LayerSpec& layer, const Keys& keys, const NetSpec& net) {
  Options options(layer, keys, net.dialect);
  for (const Key& key : keys)
    layer.settings.try_emplace(key.name, Setting{key.fallback_for(net.dialect).value_or(""), ""});
  return options;
}

std::vector<std::string> Options::items_of(const Key& key, const std::string& text) const {
  if (text.empty() && (key.fallback == "" || key.kind == Key::Kind::kText)) return {};
  if (key.count == Key::Count::kOne) return {text};
  std::vector<std::string> items = split(text, ',');
  // An empty text is a value, but an empty number after the last comma is a slip.
  if (key.kind != Key::Kind::kText && items.size() > 1 && items.back().empty()) items.pop_back();
  if (key.count == Key::Count::kList) return items;
  if (items.size() == 1 && key.kind != Key::Kind::kText) items.resize(layer_.inputs.size(), std::string(items.front()));
  if (items.size() != layer_.inputs.size()) {
    fail(key.name, key.name, " has ", items.size(), " values for ", layer_.inputs.size(),
         " inputs; give one for each input");
  }
  return items;
}

void Options::check(const Key& key, std::string& item) const {
  const auto wrong = [&](const auto&... parts) { fail(key.name, key.name, "='", item, "': ", parts...); };
  if (key.kind == Key::Kind::kFlag && !parse_flag(item)) wrong("expected true or false");
  if (key.kind == Key::Kind::kChoice) {
    if (std::ranges::count(key.choices, lower(item)) == 0) wrong("expected one of ", join(key.choices));
    item = lower(item);
  }
  if (key.kind == Key::Kind::kSchedule) {
    try {
      Schedule::parse(item);
    } catch (const ConfigError& error) {
      wrong(error.what());
    }
  }
  if (key.kind == Key::Kind::kInteger && !parse_integer(item)) wrong("expected a whole number");
  if (key.kind == Key::Kind::kInteger || key.kind == Key::Kind::kReal) {
    const double value = parse_real(item).value_or(std::nan(""));
    if (std::isnan(value)) wrong("expected a number, such as 0.5 or 1e-3");
    if (value < key.least) wrong("it must be at least ", key.least);
    if (value > key.most) wrong("it must be at most ", key.most);
  }
}

// The constructor has checked the values.
int Options::integer(const std::string& key, int item) const { return static_cast<int>(real(key, item)); }
double Options::real(const std::string& key, int item) const { return parse_real(text(key, item)).value_or(0); }
bool Options::flag(const std::string& key, int item) const { return parse_flag(text(key, item)).value_or(false); }
Schedule Options::schedule(const std::string& key, int item) const { return Schedule::parse(text(key, item)); }

}  // namespace convnet
