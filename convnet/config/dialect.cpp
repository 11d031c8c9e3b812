#include "convnet/config/dialect.h"

#include <algorithm>

#include "convnet/config/text.h"

namespace convnet {
namespace {

using Names = std::initializer_list<std::string_view>;

template <class Test>
bool any_entry(const IniFile& file, Names keys, const Test& test) {
  return std::ranges::any_of(file.sections(), [&](const IniSection& section) {
    return std::ranges::any_of(keys, [&](std::string_view key) {
      const IniEntry* entry = file.find(&section, key);
      return entry != nullptr && test(lower(entry->value));
    });
  });
}

bool has_key(const IniFile& file, Names keys) {
  return any_entry(file, keys, [](const std::string& /*value*/) { return true; });
}

bool has_value(const IniFile& file, std::string_view key, Names values) {
  return any_entry(file, {key}, [&](const std::string& value) {
    return std::ranges::count(values, trim(std::string_view(value).substr(0, value.find('[')))) > 0;
  });
}

// For files that lack the keys which cuda-convnet2 itself demanded.
bool has_v2_features(const IniFile& definition, const IniFile& parameters) {
  return has_key(definition, {"modulesX", "children", "tgtSize"}) ||
         has_value(definition, "type",
                   {"sfc", "concat", "pass", "dropout", "dropout2", "cmpool", "href", "crop", "sum", "cost.crossent",
                    "cost.ce", "cost.bce", "cost.dce"}) ||
         has_value(definition, "neuron", {"log", "drelu", "nrelu"}) || has_value(definition, "pool", {"maxabs"}) ||
         has_key(parameters,
                 {"wball", "wcNormMin", "wcNormMax", "updatePeriod", "minDiv", "topk", "keep", "enable", "coeffs"}) ||
         has_value(parameters, "epsW", {"const", "linear", "exp", "dexp"});
}

const IniSection* special_section(const IniFile& definition, std::string_view name) {
  const auto found = std::ranges::find_if(definition.sections(), [&](const IniSection& section) {
    return lower(section.name) == name && !section.entries.contains("type");
  });
  return found == definition.sections().end() ? nullptr : &*found;
}

}  // namespace

const IniSection* net_section(const IniFile& definition) { return special_section(definition, "net"); }

const IniSection* run_section(const IniFile& definition) {
  return net_section(definition) != nullptr ? special_section(definition, "run") : nullptr;
}

Dialect detect_dialect(const IniFile& definition, const IniFile& parameters) {
  if (net_section(definition) != nullptr) return Dialect::kV3;
  // One ancestor of cuda-convnet2 wrote gpu= beside cuda-convnet's keys, so this test comes first.
  if (has_key(definition, {"partialSum"}) && !has_key(definition, {"sumWidth"})) return Dialect::kV1;
  if (has_key(definition, {"gpu", "sumWidth"})) return Dialect::kV2;
  if (has_key(parameters, {"dropout"})) return Dialect::kV1;
  return has_v2_features(definition, parameters) ? Dialect::kV2 : Dialect::kV1;
}

}  // namespace convnet
