// Blanks out the padding in the last packs of a row or a strip, so that they can be treated like the others.
//
// Kernels wait for these instructions, so a pack's place is no remainder but a fraction: how far along the row its
// middle lies, in 32 bits.
#pragma once

#include <algorithm>

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/strip_layout.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/pairs.h"

namespace cudaconv {

/// The bits of `values` where the mask's are set, and elsewhere those of `others`.
NVMATRIX_HD nvmatrix::kernel::Texel chosen_by(const nvmatrix::kernel::Texel& mask, nvmatrix::kernel::Texel values,
                                              const nvmatrix::kernel::Texel& others) {
  NVMATRIX_UNROLL
  for (int i = 0; i < 4; ++i)
    values.word[i] = nvmatrix::kernel::select_halves(mask.word[i], values.word[i], others.word[i]);
  return values;
}

/// A `pack` counts from the start of a row, and on through the next ones.
class Padding {
 public:
  using Texel = nvmatrix::kernel::Texel;

  explicit Padding(const nvmatrix::NVMatrix& images, StripLayout strips = {}) {
    const Index bytes = (strips ? strips.cases : images.cols()) * size_of(images.dtype());
    const Index packs = strips.count * nvmatrix::ceil_div(bytes, nvmatrix::kTexelBytes);
    const Index row_packs = std::max<Index>(row_packs_of(images), 1);
    const Index tail_packs = strips.tail() * size_of(images.dtype()) / nvmatrix::kTexelBytes;
    partial_bytes_ = static_cast<int>(bytes % nvmatrix::kTexelBytes);
    memset(&cases_, 0xff, partial_bytes_);
    for (int strip = 0; partial_bytes_ > 0 && strip < strips.count; ++strip)
      partial_packs_ |= std::uint64_t{1} << (strip * tail_packs);
    pack_length_ = ~std::uint64_t{0} / row_packs;
    row_packs_ = static_cast<std::uint32_t>(row_packs);
    last_pack_ = static_cast<std::uint32_t>(packs - 1);
    end_of_cases_ = static_cast<std::uint32_t>(std::min((packs << 32) / row_packs, (Index{1} << 32) - 1));
    has_padding_ = partial_bytes_ > 0 || (!strips && packs < row_packs);
    is_dense_ = !has_padding_ && packs == row_packs;
    if (has_padding_ && packs == row_packs && (!strips || strips.body() == 0))
      period_ = checked_count(packs / strips.count);
  }

  /// In a pack, and not only as the gap after strips.
  bool has_padding() const { return has_padding_; }
  NVMATRIX_HD bool is_dense() const { return is_dense_; }

  /// If not 0, the last of every so many packs is partial, and all others are whole.
  int period() const { return period_; }

  /// Whether the pack has any. If it has padding too, blank() is called.
  template <class Blank>
  NVMATRIX_HD bool has_cases(int pack, const Blank& blank) const {
    if (is_dense_) [[likely]]
      return true;
    const std::uint32_t place = place_of(pack);
    if (has_padding_ && is_partial(place)) blank();
    return place < end_of_cases_;
  }

  /// How many of the pack's bytes are cases.
  NVMATRIX_HD int case_bytes(int pack) const {
    int bytes = sizeof(Texel);
    return has_cases(pack, [&] { bytes = partial_bytes_; }) ? bytes : 0;
  }

  /// For a pack that has both.
  NVMATRIX_HD Texel only_cases(const Texel& values, const Texel& blank = {}) const {
    return chosen_by(cases_, values, blank);
  }

  /// With zeros for padding. The gap after strips is none.
  NVMATRIX_HD Texel blanked(int pack, Texel values) const {
    if (!has_padding_) [[likely]]
      return values;
    const std::uint32_t place = place_of(pack);
    const std::uint32_t some = place < end_of_cases_ ? ~0U : 0, whole = is_partial(place) ? 0 : some;
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) values.word[i] &= (cases_.word[i] & some) | whole;
    return values;
  }

 protected:
  NVMATRIX_HD bool is_before_the_end(int pack) const { return place_of(pack) < end_of_cases_; }

 private:
  NVMATRIX_HD std::uint32_t place_of(int pack) const {
    return static_cast<std::uint32_t>((static_cast<std::uint32_t>(pack) * pack_length_ + pack_length_ / 2) >> 32);
  }

  NVMATRIX_HD bool is_partial(std::uint32_t place) const {
    const std::uint32_t back = last_pack_ - static_cast<std::uint32_t>(std::uint64_t{place} * row_packs_ >> 32);
    return back < 64 && (partial_packs_ >> back & 1) != 0;
  }

  Texel cases_{};  // the bits of those in a partial pack are set
  std::uint64_t pack_length_;
  std::uint64_t partial_packs_ = 0;  // a bit for each, counting back from the last; the tails have at most 64
  std::uint32_t row_packs_, last_pack_, end_of_cases_;
  int partial_bytes_, period_ = 0;
  bool has_padding_, is_dense_;
};

/// For kernels of their own on strips of whole packs.
struct OnlyAGap : Padding {
  using Padding::Padding;

  template <class Blank>
  NVMATRIX_HD bool has_cases(int pack, const Blank& /*blank*/) const {
    return is_before_the_end(pack);
  }
  static NVMATRIX_HD Texel blanked(int /*pack*/, Texel values) { return values; }
};

/// For kernels of their own on images whose padding has a period().
class PeriodicPadding {
 public:
  using Texel = nvmatrix::kernel::Texel;

  PeriodicPadding(const nvmatrix::NVMatrix& images, StripLayout strips) : PeriodicPadding(Padding(images, strips)) {}

  template <class Blank>
  NVMATRIX_HD bool has_cases(int pack, const Blank& blank) const {
    if (is_partial(pack)) blank();
    return true;
  }
  NVMATRIX_HD Texel only_cases(const Texel& values, const Texel& blank = {}) const {
    return chosen_by(cases_, values, blank);
  }
  NVMATRIX_HD Texel blanked(int pack, Texel values) const { return is_partial(pack) ? only_cases(values) : values; }

 private:
  explicit PeriodicPadding(const Padding& padding)
      : cases_(padding.only_cases({{~0U, ~0U, ~0U, ~0U}})), period_(padding.period()) {}

  NVMATRIX_HD bool is_partial(int pack) const { return period_.divide(pack + 1).remainder == 0; }

  Texel cases_;
  nvmatrix::kernel::Divisor period_;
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
