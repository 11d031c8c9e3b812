// The keys that the normalisation layers share.
#pragma once

#include "convnet/layers/layer.h"

namespace convnet {

inline Keys norm_keys(std::string size_meaning) {
  return {channels_key(), Key::integer("size", std::move(size_meaning)).from(1).in_v1_definition("sizeX", true),
          Key::real("scale", "the weight of the window's mean square, taken over its full size")
              .parameter()
              .in_v1_definition("scale", true),
          Key::real("pow", "the power of the divisor").parameter().in_v1_definition("pow", true),
          Key::real("minDiv", "the constant in the divisor").parameter().otherwise("1").only_in(kV2 | kV3)};
}

}  // namespace convnet
