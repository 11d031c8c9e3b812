// The trainer's own uses of a seed. Stored runs resume with the same numbers only while these stay as they are.
#pragma once

#include <string_view>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

/// The stream of random numbers for a layer or a purpose. It follows from the name, so adding a layer changes no
/// other's.
std::uint32_t random_stream(std::string_view name);

/// 0 to count - 1, shuffled.
std::vector<std::int32_t> random_order(Index count, std::uint64_t seed, std::string_view purpose, Index round);

}  // namespace convnet
