// Max pooling of packs of bfloat16 that are never widened, by the rule of PoolKind::kMax. Where the result is
// NaN, the argmax is unspecified.
#pragma once

#include "nvmatrix/kernel/pairs.h"

namespace cudaconv {

/// For each of a pack's eight cases, one byte: the argmax in its window.
using PlaceBytes = nvmatrix::kernel::Words<2>;

class PackedMax {
 public:
  using Texel = nvmatrix::kernel::Texel;

  static constexpr std::uint32_t kLeast = 0xff80ff80;  // two of minus infinity

  NVMATRIX_HD PackedMax(const Texel& first, int place) : best_(first) {
    for (std::uint32_t& places : places_.word) places = place * kBothHalves;
  }

  /// Before any offer. `place` is the first that lies in the image.
  static NVMATRIX_HD PackedMax empty(int place) { return {{{kLeast, kLeast, kLeast, kLeast}}, place}; }

  NVMATRIX_HD void offer(const Texel& values, int place) {
    using namespace nvmatrix::kernel;
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) {
      places_.word[i] =
          select_halves(not_at_most_mask(values.word[i], best_.word[i]), place * kBothHalves, places_.word[i]);
      best_.word[i] = larger_pair(values.word[i], best_.word[i]);
    }
  }

  NVMATRIX_HD const Texel& best() const { return best_; }

  NVMATRIX_HD PlaceBytes places() const {
    using nvmatrix::kernel::pick_bytes;
    return {
        {pick_bytes<0x6420>(places_.word[0], places_.word[1]), pick_bytes<0x6420>(places_.word[2], places_.word[3])}};
  }

 private:
  static constexpr std::uint32_t kBothHalves = 0x10001;

  Texel best_;
  Texel places_{};
};

/// The values of the cases whose argmax is `place`, and zero for the others.
NVMATRIX_HD nvmatrix::kernel::Texel won_by(nvmatrix::kernel::Texel values, const PlaceBytes& argmax, int place) {
  using nvmatrix::kernel::pick_bytes;
  NVMATRIX_UNROLL
  for (std::size_t i = 0; i < 2; ++i) {
    const std::uint32_t difference = argmax.word[i] ^ place * 0x01010101U;
    const std::uint32_t lost = ((difference & 0x7f7f7f7fU) + 0x7f7f7f7fU) | difference;  // in each byte's top bit
    values.word[2 * i] &= ~pick_bytes<0x9988>(lost, 0);
    values.word[2 * i + 1] &= ~pick_bytes<0xbbaa>(lost, 0);
  }
  return values;
}

}  // namespace cudaconv
