// A thread makes one pack of channels. Neighbouring threads take neighbouring filters, so their loads are adjacent.
#include "cudaconv/conv.h"
#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

template <class T>
struct Flip {
  Ref<T> weights, flipped;
  ImageRows items;  // bank, tap, pack of channels

  NVMATRIX_HD void operator()(Index item, Index filter) const {
    const auto [bank, tap, pack] = items.place(item);
    const Index taps = items.height();
    Pack<T> values;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      const Index channel = smaller<Index>(pack * kLanes<T> + i, flipped.cols() - 1);
      values[i] = weights.get((bank * flipped.cols() + channel) * taps + tap, filter);
    }
    flipped.store((bank * weights.cols() + filter + 1) * taps - 1 - tap, pack, values);
  }
};

}  // namespace

void flip_weights(Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& flipped) {
  shape.validate();
  const DType dtype = weights.dtype();
  nvmatrix::require(context, weights, shape.weight_rows(), shape.output.channels, dtype, "flip_weights: the weights");
  nvmatrix::require(context, flipped, shape.flipped_rows(), shape.group_channels(), dtype, "flip_weights: the result");
  const ImageShape items{static_cast<int>(shape.weight_rows() / shape.bank_rows()),
                         static_cast<int>(shape.kernel.area()), static_cast<int>(pack_count(flipped))};
  with_float_type(dtype, [&]<class T>() {
    launch(context, items.size(), weights.cols(), Flip<T>{Ref<T>(weights), Ref<T>(flipped), ImageRows(items)});
  });
}

}  // namespace cudaconv
