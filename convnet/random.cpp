#include "convnet/random.h"

#include <numeric>

#include "nvmatrix/kernel/philox.h"

namespace convnet {

// FNV-1a.
std::uint32_t random_stream(std::string_view name) {
  std::uint32_t hash = 2166136261U;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  return hash;
}

// Fisher and Yates's shuffle on our own generator, since std::shuffle differs between standard libraries.
std::vector<std::int32_t> random_order(Index count, std::uint64_t seed, std::string_view purpose, Index round) {
  using namespace nvmatrix::kernel;
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const std::uint32_t stream = random_stream(purpose);
  for (auto i = static_cast<int>(count) - 1; i > 0; --i)
    std::swap(order[i], order[to_choice(random_words(seed, stream, round, 0, i).word[0], i + 1)]);
  return order;
}

}  // namespace convnet
