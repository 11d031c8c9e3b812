// cuda-convnet's `randSparse`: each group of filters sees its own random choice of the input's channels.
#pragma once

#include "convnet/layers/image_map.h"
#include "convnet/layers/layer.h"

namespace convnet {

Keys connection_keys();

/// For each input: the map that lines up its channels group by group, or nothing if it has plain groups.
/// Connections that the spec lacks are drawn, or taken from the layer whose weights are shared, and written into it.
std::vector<std::optional<ImageMap>> read_connections(LayerSetup& setup);

}  // namespace convnet
