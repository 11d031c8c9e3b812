// cuda-convnet's `randSparse`: each group of filters sees its own random choice of the input's channels.
#pragma once

#include "convnet/layers/image_map.h"
#include "convnet/layers/layer.h"

namespace convnet {

/// The map that lines up an input's channels group by group.
struct Connections : ImageMap {
  std::vector<Index> picks;  // the channel that each of its own is
};

Keys connection_keys();

/// For each input, or nothing if it has plain groups.
/// Connections that the spec lacks are drawn, or taken from the layer whose weights are shared, and written into it.
std::vector<std::optional<Connections>> read_connections(LayerSetup& setup);

}  // namespace convnet
