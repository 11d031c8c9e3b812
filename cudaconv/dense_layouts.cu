// The changes of layout. conv.cpp has the convolutions.
#include "cudaconv/dense_layouts.h"

#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/sink.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

// Each is a way to cut the same images into strips, if only into one.
struct Strips {
  ImageRows rows;
  int own_height, above;  // a strip's rows are its own and a halo
};

template <class T>
struct Recut {
  Ref<T> from, to;
  ImageRows source;
  Divisor source_height;
  Strips target;
  Divisor cases;
  int image_height;
  bool cuts_alike;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord at = target.rows.place(row);
    const int y = at.y - target.above;
    const bool is_own = cuts_alike && y >= 0 && y < target.own_height;
    store_aligned(to.address(row, pack * kLanes<T>),
                  is_own ? load_aligned<Texel>(from.address(source.row(at.channel, y, at.x), pack * kLanes<T>))
                         : gathered(at.channel, y, at.x, static_cast<int>(pack) * kLanes<T>));
  }

  NVMATRIX_HD Texel gathered(int channel, int y, int x, int first_case) const {
    Pack<T> values;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      const auto [own_strip, own_case] = cases.divide(first_case + i);
      const int image_y = own_strip * target.own_height + y;
      const bool exists = image_y >= 0 && image_y < image_height;
      const auto [strip, strip_y] = source_height.divide(exists ? image_y : 0);
      const Real<T> value = from.get(source.row(channel, strip_y, x), strip * cases.value() + own_case);
      values[i] = exists ? value : 0;
    }
    return narrow(values);
  }
};

void recut(Context& context, const ImageShape& image, Index cases, const NVMatrix& from, const NVMatrix& to, int above,
           std::optional<int> height) {
  const auto strip_of = [&](const NVMatrix& strips) {
    const Index count = strips.cols() / cases;
    if (count * cases != strips.cols() || image.height % count != 0)
      throw OperandError(strips, " cannot be strips of ", cases, " images of ", image);
    return ImageShape{image.channels, static_cast<int>(image.height / count), image.width};
  };
  const ImageShape source = strip_of(from), own = strip_of(to);
  const ImageShape target{own.channels, height.value_or(own.height), own.width};
  require_whole_images(context, from, source, from, "the strips that are read");
  nvmatrix::require(context, to, target.size(), to.cols(), from.dtype(), "the strips that are written");
  require_whole_images(context, to, target, to, "the strips that are written");
  with_float_type(from.dtype(), [&]<class T>() {
    launch(context, to.rows(), pack_count(to),
           Recut<T>{Ref<T>(from), Ref<T>(to), ImageRows(source), Divisor(source.height),
                    Strips{ImageRows(target), own.height, above}, Divisor(static_cast<int>(cases)), image.height,
                    source == own});
  });
}

struct Repack {
  Ref<BFloat16> images, packs;
  Divisor pixels;
  int channels;
  bool unpacks;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const auto [plane, pixel] = pixels.divide(static_cast<int>(row));
    Pack<BFloat16> values{};
    NVMATRIX_UNROLL
    for (int i = 0; i < kPackedChannels; ++i) {
      const int channel = unpacks ? plane : plane * kPackedChannels + i;
      const Index own_case = unpacks ? pack * kLanes<BFloat16> + i : pack;
      if (channel >= channels || own_case >= images.cols()) continue;
      values[i] = unpacks ? packs.get(channel / kPackedChannels * pixels.value() + pixel,
                                      own_case * kPackedChannels + channel % kPackedChannels)
                          : images.get(channel * pixels.value() + pixel, own_case);
    }
    store_aligned((unpacks ? images : packs).address(row, pack * kLanes<BFloat16>), narrow(values));
  }
};

void repack(Context& context, const ImageShape& image, const NVMatrix& images, const NVMatrix& packs, bool unpacks) {
  nvmatrix::require(context, packs, in_channel_packs(image).size(), images.cols() * kPackedChannels, DType::kBFloat16,
                    "the channel packs");
  require_whole_images(context, packs, in_channel_packs(image), packs, "the channel packs");
  require_whole_images(context, images, image, images, "the images of channel packs");
  const NVMatrix& target = unpacks ? images : packs;
  launch(context, target.rows(), pack_count(target),
         Repack{Ref<BFloat16>(images), Ref<BFloat16>(packs), Divisor(static_cast<int>(image.pixels())), image.channels,
                unpacks});
}

}  // namespace

void fold_strips(Context& context, const ImageShape& image, const NVMatrix& images, const NVMatrix& strips) {
  recut(context, image, images.cols(), images, strips, 0, std::nullopt);
}

void unfold_strips(Context& context, const ImageShape& image, const NVMatrix& strips, const NVMatrix& images) {
  recut(context, image, images.cols(), strips, images, 0, std::nullopt);
}

void add_halo(Context& context, const Halo& halo, const NVMatrix& strips, const NVMatrix& result) {
  const auto height = static_cast<int>(halo.strip.height * (strips.cols() / halo.cases));
  recut(context, {halo.strip.channels, height, halo.strip.width}, halo.cases, strips, result, halo.above, halo.height);
}

void pack_channels(Context& context, const ImageShape& image, const NVMatrix& images, const NVMatrix& packs) {
  repack(context, image, images, packs, false);
}

void unpack_channels(Context& context, const ImageShape& image, const NVMatrix& packs, const NVMatrix& images) {
  repack(context, image, images, packs, true);
}

}  // namespace cudaconv
