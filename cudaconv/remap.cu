#include "cudaconv/remap.h"

#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

class Axis {
 public:
  Axis(const Context& context, const NVMatrix* table, int inputs, int outputs) : table_(optional_ref<double>(table)) {
    if (table != nullptr) {
      nvmatrix::require(context, *table, outputs, table->cols(), DType::kFloat64, "remap: a table");
    } else if (inputs != outputs) {
      throw OperandError("remap: an axis with no table cannot go from ", inputs, " places to ", outputs);
    }
  }

  // Calls visit(input, weight).
  template <class R, class Visit>
  NVMATRIX_HD void for_each_tap(int output, const Visit& visit) const {
    const int taps = table_ ? static_cast<int>(table_.get(output, 0)) : 1;
    for (int tap = 0; tap < taps; ++tap) {
      visit(table_ ? static_cast<int>(table_.get(output, 1 + 2 * tap)) : output,
            table_ ? static_cast<R>(table_.get(output, 2 + 2 * tap)) : R{1});
    }
  }

 private:
  Ref<double> table_;
};

template <class T>
struct RemapPacks {
  ImageRows input, output;
  Axis channels, down, across;
  Ref<T> x;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    using R = Real<T>;
    const ImageCoord out = output.place(row);
    Pack<T> sum{};
    channels.for_each_tap<R>(out.channel, [&](int channel, R channel_weight) {
      down.for_each_tap<R>(out.y, [&](int in_y, R y_weight) {
        across.for_each_tap<R>(out.x, [&](int in_x, R x_weight) {
          const Pack<T> values = x.load(input.row(channel, in_y, in_x), pack);
          NVMATRIX_UNROLL
          for (int i = 0; i < kLanes<T>; ++i) sum[i] += channel_weight * y_weight * x_weight * values[i];
        });
      });
    });
    y.store(row, pack, sum);
  }
};

}  // namespace

void remap(Context& context, const Remap& map, const NVMatrix& x, const Output& y) {
  require_images(context, x, map.input, x, "remap: x");
  require_output(context, y, map.output, x, "remap: y");
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, y.matrix.rows(), pack_count(x),
           RemapPacks<T>{ImageRows(map.input), ImageRows(map.output),
                         Axis(context, map.channels, map.input.channels, map.output.channels),
                         Axis(context, map.down, map.input.height, map.output.height),
                         Axis(context, map.across, map.input.width, map.output.width), Ref<T>(x), Sink<T>(y)});
  });
}

}  // namespace cudaconv
