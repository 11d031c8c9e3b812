#include "cudaconv/cpu/batch_norm_runs.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cudaconv/cpu/neuron_runs.h"
#include "cudaconv/cpu/wide.h"

namespace cudaconv {
namespace {

constexpr Index kPack = kLanes<float>;
constexpr Index kBlockValues = 512;

using Block = std::array<float, kBlockValues>;

// Calls body(first value, count). The bodies copy what they use, so that no store can alias it.
template <class Body>
void for_each_block(const ChannelPacks& packs, const Body& body) {
  const Index values = packs.count * kPack;
  with_wide_vectors([&] {
    for (Index first = 0; first < values; first += kBlockValues) body(first, std::min(kBlockValues, values - first));
  });
}

// A pack's terms are added in float32, and the packs in float64. terms(i) gives both for one value.
template <class Terms>
Sums<double> add_up(const ChannelPacks& packs, const Terms& terms) {
  const Index row = packs.row_packs * kPack, padding = row - packs.cases;
  Sums<double> total{};
  for_each_block(packs, [&, terms](Index first, Index count) {
    Block ones, others;
    for (Index i = 0; i < count; ++i) {
      const auto [one, other] = terms(first + i);
      ones[i] = one;
      others[i] = other;
    }
    for (Index lane = 1; lane <= padding; ++lane) {
      for (Index i = row - first % row - lane; i < count; i += row) ones[i] = others[i] = 0;
    }
    std::array<float, 2 * kBlockValues / kPack> parts;
    for (Index pack = 0; pack < count / kPack; ++pack) {
      const Index i = pack * kPack;
      parts[2 * pack] = ones[i] + ones[i + 1] + ones[i + 2] + ones[i + 3];
      parts[2 * pack + 1] = others[i] + others[i + 1] + others[i + 2] + others[i + 3];
    }
    Sums<double> sums = total;
    for (Index pack = 0; pack < count / kPack; ++pack) sums = sums + Sums<double>{parts[2 * pack], parts[2 * pack + 1]};
    total = sums;
  });
  return total;
}

void normalise_block(const NormalisedChannel<float>& channel, const float* x, Index count, Block& values) {
  const float mean = channel.mean, gain = channel.gain(), bias = channel.bias;
  for (Index i = 0; i < count; ++i) values[i] = (x[i] - mean) * gain + bias;
}

void keep_where_signs(const std::uint8_t* signs, Index count, const float* dy, float* grads) {
  using Lanes = std::uint32_t __attribute__((vector_size(kPack * sizeof(float))));
  for (Index i = 0; i < count; i += kPack) {
    const Lanes kept = (signs[i / kPack] & Lanes{1, 2, 4, 8}) != 0;
    store_aligned(grads + i, load_aligned<Lanes>(dy + i) & kept);
  }
}

}  // namespace

Sums<double> ChannelRun::sums() const {
  return add_up(packs, [values = x, mean = channel.mean](Index i) {
    return std::pair(values[i] - mean, (values[i] - mean) * (values[i] - mean));
  });
}

void ChannelRun::normalise(const float* residual, const Neuron& neuron, float* y, std::uint8_t* signs) const {
  for_each_block(packs, [&, residual, y, signs](Index first, Index count) {
    Block values;
    normalise_block(channel, x + first, count, values);
    for (Index i = 0; residual != nullptr && i < count; ++i) values[i] += residual[first + i];
    if (neuron.kind != Neuron::Kind::kIdent) neuron_run_forward(neuron, count, values.data());
    std::copy_n(values.data(), count, y + first);
    if (signs == nullptr) return;
    std::uint8_t* const own = signs + first / kPack;
    for (Index pack = 0; pack < count / kPack; ++pack) {
      const auto bit = [&](int lane) { return values[pack * kPack + lane] > 0 ? 1 << lane : 0; };
      own[pack] = static_cast<std::uint8_t>(bit(0) | bit(1) | bit(2) | bit(3));
    }
  });
}

const float* ChannelRun::grads_before(const Neuron& neuron, const std::uint8_t* signs, const float* dy) const {
  if (neuron.kind == Neuron::Kind::kIdent) return dy;
  thread_local std::vector<float> room;
  room.resize(std::max<std::size_t>(room.size(), packs.count * kPack));
  float* const grads = room.data();
  const bool needs_output = !neuron.gradient_needs_input() && neuron.kind != Neuron::Kind::kRelu;
  for_each_block(packs, [&](Index first, Index count) {
    if (signs != nullptr) return keep_where_signs(signs + first / kPack, count, dy + first, grads + first);
    Block saved;
    normalise_block(channel, x + first, count, saved);
    if (needs_output) neuron_run_forward(neuron, count, saved.data());
    neuron_run_backward(neuron, count, saved.data(), dy + first, grads + first);
  });
  return grads;
}

Sums<double> ChannelRun::grad_sums(const float* grads) const {
  return add_up(packs, [values = x, mean = channel.mean, grads](Index i) {
    return std::pair(grads[i], grads[i] * (values[i] - mean));
  });
}

void ChannelRun::pull_back(const float* grads, const float* addend, float* residual_grad, float* dx) const {
  // Through a block, since either result may lie where an operand does.
  for_each_block(packs, [=, values = x, own = channel](Index first, Index count) {
    Block results;
    const float gain = own.gain();
    for (Index i = 0; i < count; ++i)
      results[i] = gain * (grads[first + i] - own.mean_grad - (values[first + i] - own.mean) * own.spread_grad);
    for (Index i = 0; addend != nullptr && i < count; ++i) results[i] += addend[first + i];
    if (residual_grad != nullptr && residual_grad != grads) std::copy_n(grads + first, count, residual_grad + first);
    if (dx != nullptr) std::copy_n(results.data(), count, dx + first);
  });
}

}  // namespace cudaconv
