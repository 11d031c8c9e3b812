// Blanks out the padding in the last packs of a row or a strip, so that they can be treated like the others.
//
// Kernels wait for these instructions, so a pack's place is no remainder but a fraction: how far along the row its
// middle lies, in 32 bits.
#pragma once

#include <algorithm>

#include "cudaconv/strip_layout.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv {

/// A `pack` counts from the start of a row, and on through the next ones.
class Padding {
 public:
  using Texel = nvmatrix::kernel::Texel;

  explicit Padding(const nvmatrix::NVMatrix& images, StripLayout strips = {}) {
    const Index bytes = (strips ? strips.cases : images.cols()) * size_of(images.dtype());
    const Index whole_packs = bytes / nvmatrix::kTexelBytes;
    const Index packs = nvmatrix::ceil_div(bytes, nvmatrix::kTexelBytes);
    const Index row_packs = std::max<Index>(row_packs_of(images), 1);
    const Index strip_packs = strips ? packs : row_packs;
    const auto fraction = [](Index part, Index whole) {
      return static_cast<std::uint32_t>(std::min((part << 32) / whole, (Index{1} << 32) - 1));
    };
    memset(&cases_, 0xff, bytes % sizeof(Texel));
    pack_length_ = ~std::uint64_t{0} / row_packs;
    strips_per_row_ = static_cast<std::uint32_t>((row_packs << kRatioBits) / strip_packs);
    end_of_cases_ = fraction(strips.count * packs, row_packs);
    end_of_whole_packs_ = fraction(whole_packs, strip_packs);
    has_padding_ = whole_packs < strip_packs;
    is_dense_ = strips.count * whole_packs == row_packs;
  }

  NVMATRIX_HD bool is_dense() const { return is_dense_; }

  /// Whether the pack has any. If it has padding too, blank() is called.
  template <class Blank>
  NVMATRIX_HD bool has_cases(int pack, const Blank& blank) const {
    if (is_dense_) [[likely]]
      return true;
    const std::uint32_t place = place_of(pack);
    if (has_padding_ && is_past_whole_packs(place)) blank();
    return place < end_of_cases_;
  }

  /// For a pack that has both.
  NVMATRIX_HD Texel only_cases(Texel values, const Texel& blank = {}) const {
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) values.word[i] = (values.word[i] & cases_.word[i]) | (blank.word[i] & ~cases_.word[i]);
    return values;
  }

  /// With zeros for padding. The gap after strips is none.
  NVMATRIX_HD Texel blanked(int pack, Texel values) const {
    if (!has_padding_) [[likely]]
      return values;
    const std::uint32_t place = place_of(pack);
    const std::uint32_t whole = is_past_whole_packs(place) ? 0 : ~0U, some = place < end_of_cases_ ? ~0U : 0;
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) values.word[i] &= (cases_.word[i] & some) | whole;
    return values;
  }

 private:
  static constexpr int kRatioBits = 24;
  static_assert(StripLayout::kMostCases < 1 << kRatioBits && StripLayout::kMostStrips < 1 << (31 - kRatioBits));

  NVMATRIX_HD std::uint32_t place_of(int pack) const {
    return static_cast<std::uint32_t>((static_cast<std::uint32_t>(pack) * pack_length_ + pack_length_ / 2) >> 32);
  }

  NVMATRIX_HD bool is_past_whole_packs(std::uint32_t place) const {
    return static_cast<std::uint32_t>(std::uint64_t{place} * strips_per_row_ >> kRatioBits) >= end_of_whole_packs_;
  }

  Texel cases_{};  // the bits of those in the pack after the whole ones are set
  std::uint64_t pack_length_;
  std::uint32_t strips_per_row_;
  std::uint32_t end_of_cases_;        // in the row
  std::uint32_t end_of_whole_packs_;  // in a strip, or a plain row
  bool has_padding_, is_dense_;
};

/// For kernels of their own on images that have none, since even to ask slows them.
struct NoPadding {
  using Texel = nvmatrix::kernel::Texel;

  NoPadding(const nvmatrix::NVMatrix& /*images*/, StripLayout /*strips*/) {}

  template <class Blank>
  static NVMATRIX_HD bool has_cases(int /*pack*/, const Blank& /*blank*/) {
    return true;
  }
  static NVMATRIX_HD Texel only_cases(Texel values, const Texel& /*blank*/ = {}) { return values; }
  static NVMATRIX_HD Texel blanked(int /*pack*/, Texel values) { return values; }
};

}  // namespace cudaconv
