#include "convnet/config/spec.h"

#include "convnet/io/json.h"

namespace convnet {

std::string to_json(const NetSpec& spec) {
  Json layers = Json::array();
  for (const LayerSpec& layer : spec.layers) {
    Json keys = Json::object();
    for (const auto& [key, setting] : layer.settings) keys[key] = setting.text;
    layers.push_back({{"name", layer.name},
                      {"type", layer.type},
                      {"inputs", layer.inputs},
                      {"source", layer.source},
                      {"keys", keys}});
  }
  return dump({{"dialect", name_of(spec.dialect)}, {"nominal_divisor", spec.nominal_divisor}, {"layers", layers}});
}

NetSpec spec_from_json(std::string_view text, const std::string& where) {
  try {
    const Json json = parse_json(text);
    NetSpec spec{parse_dialect(json.at("dialect").get<std::string>()), json.at("nominal_divisor"), {}, {}};
    for (const Json& entry : json.at("layers")) {
      LayerSpec& layer = spec.layers.emplace_back();
      entry.at("name").get_to(layer.name);
      entry.at("type").get_to(layer.type);
      entry.at("inputs").get_to(layer.inputs);
      entry.at("source").get_to(layer.source);
      layer.where = where;
      for (const auto& [key, value] : entry.at("keys").items()) value.get_to(layer.settings[key].text);
    }
    return spec;
  } catch (const Json::exception& error) {
    throw ConfigError(where, ": the stored net is malformed: ", error.what());
  }
}

}  // namespace convnet
