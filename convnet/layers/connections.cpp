#include "convnet/layers/connections.h"

#include <algorithm>
#include <sstream>

#include "convnet/config/text.h"
#include "convnet/layers/weighted.h"
#include "nvmatrix/copy.h"

namespace convnet {
namespace {

constexpr Index kMaxConnections = Index{1} << 20;

struct Sparsity {
  int channels, groups, filter_channels;

  Index connections() const { return Index{groups} * filter_channels; }
};

Sparsity read_sparsity(const LayerSetup& setup, int input) {
  const Options& options = setup.options;
  Sparsity s{setup.image(input).channels, options.integer("groups", input), 0};
  s.filter_channels =
      options.has("filterChannels") ? options.integer("filterChannels", input) : std::max(s.channels / s.groups, 1);
  if (s.channels % s.filter_channels != 0 || s.connections() % s.channels != 0 || s.connections() > kMaxConnections) {
    options.fail("randSparse", "randSparse needs filterChannels (", s.filter_channels, ") to divide channels (",
                 s.channels, "), and channels to divide groups * filterChannels (", s.connections(),
                 "), which may be up to ", kMaxConnections);
  }
  return s;
}

template <class Number>
std::string as_text(const std::vector<Number>& channels) {
  std::ostringstream text;
  for (const Number channel : channels) text << (text.tellp() > 0 ? " " : "") << channel;
  return text.str();
}

// Whole permutations of the channels, one after another.
std::string draw(const LayerSetup& setup, int input, const Sparsity& s) {
  if (setup.options.has("initCFunc")) {
    if (!setup.init_function)
      setup.options.fail("initCFunc", "initCFunc is a Python function; make this net from Python");
    Context host(Device::cpu());
    return as_text(nvmatrix::to_vector<double>(host, setup.init_function({InitRequest::Kind::kConnections,
                                                                          setup.options.text("initCFunc"),
                                                                          setup.spec.name,
                                                                          input,
                                                                          {s.groups, s.channels, s.filter_channels}})));
  }
  std::vector<std::int32_t> channels;
  for (Index round = 0; std::ssize(channels) < s.connections(); ++round) {
    const std::vector<std::int32_t> order =
        random_order(s.channels, setup.seed, concat(setup.spec.name, ".connections.", input), round);
    channels.insert(channels.end(), order.begin(), order.end());
  }
  return as_text(channels);
}

// Empty if the input has its own weights. The graph reports a source that is wrong.
std::string of_source(const LayerSetup& setup, int input, const std::vector<std::string>& own) {
  const auto [name, index] = weight_source(setup, input);
  const auto source = std::ranges::find(setup.net.layers, name, &LayerSpec::name);
  if (name.empty() || source == setup.net.layers.end() || !source->settings.contains("filterConns")) return "";
  const std::vector<std::string> lists =
      &*source == &setup.spec ? own : split(source->settings.at("filterConns").text, ',');
  return index < std::ssize(lists) ? lists[index] : "";
}

Connections to_map(const LayerSetup& setup, int input, const Sparsity& s, const std::string& text) {
  std::vector<Index> channels;
  std::istringstream words(text);
  for (std::string word; words >> word;) channels.push_back(parse_integer(word).value_or(-1));
  if (std::ssize(channels) != s.connections() ||
      std::ranges::any_of(channels, [&](Index c) { return c < 0 || c >= s.channels; })) {
    setup.options.fail("randSparse", "input ", input, " needs ", s.connections(),
                       " connections, each a channel from 0 to ", s.channels - 1);
  }
  const ImageShape image = setup.image(input);
  const ImageMap::Fill fill = [channels](AxisMap& map, int /*inputs*/, int outputs) {
    for (int i = 0; i < outputs; ++i) map.add(i, channels[i]);
  };
  return {{image, {static_cast<int>(channels.size()), image.height, image.width}, fill, {}, {}}, channels};
}

}  // namespace

Keys connection_keys() {
  return {
      Key::flag("randSparse", "each group sees a random choice of the channels")
          .per_input()
          .otherwise("false")
          .only_in(kV1 | kV3),
      Key::integer("filterChannels", "with `randSparse`, the channels that a group sees; by default channels / groups")
          .from(1)
          .per_input()
          .otherwise("")
          .only_in(kV1 | kV3),
      Key::text("initCFunc", "with `randSparse`, a Python function that makes the choice").otherwise(""),
      Key::text("filterConns",
                "with `randSparse`, the choice itself: each group's channels in turn, with blanks between")
          .per_input()
          .otherwise("")
          .only_in(kV3)};
}

std::vector<std::optional<Connections>> read_connections(LayerSetup& setup) {
  std::vector<std::optional<Connections>> maps(setup.inputs.size());
  std::vector<std::string> lists;
  for (int input = 0; input < setup.input_count(); ++input) {
    std::string list;
    if (setup.options.flag("randSparse", input)) {
      const Sparsity sparsity = read_sparsity(setup, input);
      if (setup.options.has("filterConns")) list = setup.options.text("filterConns", input);
      if (list.empty()) list = of_source(setup, input, lists);
      if (list.empty()) list = draw(setup, input, sparsity);
      maps[input] = to_map(setup, input, sparsity, list);
    }
    lists.push_back(list);
  }
  if (std::ranges::any_of(maps, [](const auto& map) { return map.has_value(); }))
    setup.spec.settings["filterConns"].text = join(lists, ",");
  return maps;
}

}  // namespace convnet
