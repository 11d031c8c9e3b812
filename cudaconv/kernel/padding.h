// Blanks out the padding in the last pack of a row, so that the pack can be treated like the others.
#pragma once

#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv {

class Padding {
 public:
  using Texel = nvmatrix::kernel::Texel;

  explicit Padding(const nvmatrix::NVMatrix& images)
      : row_packs_(static_cast<int>(nvmatrix::kernel::pack_count(images))) {
    const auto used = static_cast<std::size_t>(images.cols() * size_of(images.dtype())) % sizeof(Texel);
    exists_ = used > 0;
    memset(&cases_, 0xff, used);
  }

  /// `pack` counts from the start of a row, and on through the next ones.
  NVMATRIX_HD Texel blanked(int pack, Texel values, const Texel& blank = {}) const {
    if (!exists_) [[likely]]
      return values;
    const std::uint32_t whole = row_packs_.divide(pack).remainder + 1 < row_packs_.value() ? ~0U : 0;
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t kept = cases_.word[i] | whole;
      values.word[i] = (values.word[i] & kept) | (blank.word[i] & ~kept);
    }
    return values;
  }

 private:
  Texel cases_{};  // their bits are set
  nvmatrix::kernel::Divisor row_packs_;
  bool exists_;
};

}  // namespace cudaconv
