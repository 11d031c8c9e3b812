// The strips of a stem's input, for the cases after its last whole line; see Stem::tails().
#include "cudaconv/kernel/texels.h"
#include "cudaconv/sm90/boxes.h"
#include "cudaconv/stem.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/divisor.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

constexpr int kPacksInALine = sm90::kLineBytes / nvmatrix::kTexelBytes;

struct CutTails {
  const Texel* tails_of_images;
  Index image_packs;  // in a row
  Texel* strips;
  ImageShape image;
  Divisor width, height, tail_packs;  // of a strip
  int count, step, rows_above;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const auto [line, x] = width.divide(static_cast<int>(row));
    const auto [channel, in_strip] = height.divide(line);
    const auto [strip, in_tail] = tail_packs.divide(static_cast<int>(pack));
    const int y = strip * step + in_strip - rows_above;
    const Index source = ((Index{channel} * image.height + y) * image.width + x) * image_packs + in_tail;
    const bool exists = strip < count && y >= 0 && y < image.height;
    store_aligned(strips + row * kPacksInALine + pack,
                  exists ? load_aligned<Texel>(tails_of_images + source) : Texel{});
  }
};

}  // namespace

std::optional<ImageShape> Stem::tails() const {
  const bool saves_time = strips.count > 2 && strips.count * strips.tail() <= sm90::kLineLength;
  if (!saves_time || strips.cases != strips.pitch() || conv.output.height != 2 * pool.outputs.y) return std::nullopt;
  return ImageShape{conv.input.channels, conv.output.height / strips.count * conv.stride.y + conv.kernel.y,
                    conv.input.width};
}

void cut_stem_tails(Context& context, const Stem& stem, const NVMatrix& x, const NVMatrix& tails) {
  const ConvShape& conv = stem.conv;
  const int height = stem.tails().value().height;
  launch(context, tails.rows(), kPacksInALine,
         CutTails{.tails_of_images = texels_of(&x) + stem.strips.body() / kLanes<nvmatrix::BFloat16>,
                  .image_packs = row_packs_of(x),
                  .strips = texels_of(&tails),
                  .image = conv.input,
                  .width = Divisor(conv.input.width),
                  .height = Divisor(height),
                  .tail_packs = Divisor(stem.strips.tail() / kLanes<nvmatrix::BFloat16>),
                  .count = stem.strips.count,
                  .step = height - conv.kernel.y,
                  .rows_above = conv.stride.y + conv.padding.y});
}

}  // namespace cudaconv
