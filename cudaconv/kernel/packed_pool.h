// Max pools of 2x2 and 3x3 windows on packs of bfloat16 that are never widened.
#pragma once

#include "cudaconv/kernel/pool_geometry.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {

struct AlwaysLargest {
  static NVMATRIX_HD Texel oriented(int /*channel*/, const Texel& values) { return values; }
};

/// All of a window's loads are under way at once. A pixel outside the image is replaced by the nearest one inside,
/// which cannot change the argmax. `Order` may negate a channel, whose least value is then taken.
template <int kWindow, class Reader, class Order = AlwaysLargest>
struct PackedMaxForward {
  PoolGeometry g;
  Reader x;
  Sink<BFloat16> y;
  ArgmaxRef<BFloat16> argmax;
  Order order{};

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord out = g.output.place(row);
    Texel values[kWindow * kWindow];
    int places[kWindow * kWindow];
    NVMATRIX_UNROLL
    for (int i = 0; i < kWindow * kWindow; ++i) {
      const int in_y = smaller(larger(g.down.origin(out.y) + i / kWindow, 0), g.input.height() - 1);
      const int in_x = smaller(larger(g.across.origin(out.x) + i % kWindow, 0), g.input.width() - 1);
      values[i] = x(g.input.row(out.channel, in_y, in_x), pack);
      places[i] = g.place(in_y, in_x, out.y, out.x);
    }
    PackedMax max(order.oriented(out.channel, values[0]), places[0]);
    NVMATRIX_UNROLL
    for (int i = 1; i < kWindow * kWindow; ++i) max.offer(order.oriented(out.channel, values[i]), places[i]);
    y.store(row, pack, widen<BFloat16>(order.oriented(out.channel, max.best())));
    argmax.store_bytes(row, pack, max.places());
  }
};

/// Stores a pixel's gradient as it is.
struct PlainPoolGrad {
  Sink<BFloat16> dx;

  static NVMATRIX_HD int channel(int /*c*/) { return 0; }
  static NVMATRIX_HD int early(Index /*row*/, Index /*pack*/) { return 0; }
  NVMATRIX_HD void store(int /*channel*/, int /*early*/, Index row, Index pack, const Pack<BFloat16>& grads) const {
    dx.store(row, pack, grads);
  }
};

/// For a stride of 2. A thread takes the 2x2 pixels at which one window starts, so that it reads each window once.
template <int kWindow, class Reader, class Writer>
struct PackedSelectBackward {
  static constexpr int kReach = kWindow - 1;  // the windows over those pixels, on each axis

  PoolGeometry g;
  ImageRows corners;
  Extent first_corner;
  Reader dy;
  Writer writer;
  ArgmaxRef<BFloat16> argmax;

  NVMATRIX_HD void operator()(Index item, Index pack) const {
    const ImageCoord corner = corners.place(item);
    const int last_y = first_corner.y + corner.y;
    const int last_x = first_corner.x + corner.x;
    Texel gradients[kReach * kReach] = {};
    PlaceBytes places[kReach * kReach] = {};
    NVMATRIX_UNROLL
    for (int i = 0; i < kReach * kReach; ++i) {
      const int out_y = last_y - (kReach - 1) + i / kReach;
      const int out_x = last_x - (kReach - 1) + i % kReach;
      if (!g.output.contains(out_y, out_x)) continue;
      gradients[i] = dy(g.output.row(corner.channel, out_y, out_x), pack);
      places[i] = argmax.load_bytes(g.output.row(corner.channel, out_y, out_x), pack);
    }
    const int top = g.down.origin(last_y);
    const int left = g.across.origin(last_x);
    const auto exists = [&](int pixel) { return g.input.contains(top + pixel / 2, left + pixel % 2); };
    const auto row_of = [&](int pixel) { return g.input.row(corner.channel, top + pixel / 2, left + pixel % 2); };
    decltype(writer.early(0, 0)) early[4] = {};
    NVMATRIX_UNROLL
    for (int pixel = 0; pixel < 4; ++pixel) {
      if (exists(pixel)) early[pixel] = writer.early(row_of(pixel), pack);
    }
    const auto channel = writer.channel(corner.channel);
    NVMATRIX_UNROLL
    for (int pixel = 0; pixel < 4; ++pixel) {
      Pack<BFloat16> sum{};
      NVMATRIX_UNROLL
      for (int i = 0; i < kReach * kReach; ++i) {
        const int down = pixel / 2 + 2 * (kReach - 1 - i / kReach);
        const int across = pixel % 2 + 2 * (kReach - 1 - i % kReach);
        if (down >= kWindow || across >= kWindow) continue;
        const auto share = widen<BFloat16>(won_by(gradients[i], places[i], down * kWindow + across));
        NVMATRIX_UNROLL
        for (int lane = 0; lane < kLanes<BFloat16>; ++lane) sum[lane] += share[lane];
      }
      if (exists(pixel)) writer.store(channel, early[pixel], row_of(pixel), pack, sum);
    }
  }
};

template <int kWindow, class Reader, class Writer>
void launch_packed_backward(Context& context, const PoolShape& shape, Index packs, Reader dy, const NVMatrix* argmax,
                            const Writer& writer) {
  // Shifts round down, also below 0.
  const Extent first{-shape.start.y >> 1, -shape.start.x >> 1};
  const ImageShape corners{shape.input.channels, ((shape.input.height - 1 - shape.start.y) >> 1) - first.y + 1,
                           ((shape.input.width - 1 - shape.start.x) >> 1) - first.x + 1};
  launch(context, corners.size(), packs,
         PackedSelectBackward<kWindow, Reader, Writer>{PoolGeometry(shape), ImageRows(corners), first, dy, writer,
                                                       ArgmaxRef<BFloat16>(argmax)});
}

}  // namespace cudaconv
