// Blanks out the padding in the last packs of a row, so that they can be treated like the others.
#pragma once

#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/pack.h"

namespace cudaconv {

class Padding {
 public:
  using Texel = nvmatrix::kernel::Texel;

  explicit Padding(const nvmatrix::NVMatrix& images)
      : row_packs_(static_cast<int>(row_packs_of(images))),
        whole_packs_(static_cast<int>(images.cols() * size_of(images.dtype()) / nvmatrix::kTexelBytes)) {
    memset(&cases_, 0xff, static_cast<std::size_t>(images.cols() * size_of(images.dtype())) % sizeof(Texel));
  }

  /// `pack` counts from the start of a row, and on through the next ones.
  NVMATRIX_HD Texel blanked(int pack, Texel values, const Texel& blank = {}) const {
    if (whole_packs_ == row_packs_.value()) [[likely]]
      return values;
    const int in_row = row_packs_.divide(pack).remainder;
    const std::uint32_t whole = in_row < whole_packs_ ? ~0U : 0, partial = in_row == whole_packs_ ? ~0U : 0;
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t kept = (cases_.word[i] & partial) | whole;
      values.word[i] = (values.word[i] & kept) | (blank.word[i] & ~kept);
    }
    return values;
  }

 private:
  Texel cases_{};  // the bits of those in the pack after the whole ones are set
  nvmatrix::kernel::Divisor row_packs_;
  int whole_packs_;
};

}  // namespace cudaconv
