#include "cudaconv/dropout.h"

#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

template <class T>
struct Dropout {
  Ref<T> x;
  float keep;
  Real<T> scale;
  StepKey key;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    Pack<T> values = x.load(row, pack);
    RandomWords words{};
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      // Four neighbouring cases share one draw, whatever the type and wherever the columns start.
      const Index place = key.first_case + pack * kLanes<T> + i;
      const int word = static_cast<int>(place & 3);
      if (i == 0 || word == 0) words = key.words(row, place >> 2);
      const std::uint32_t bits = word == 0   ? words.word[0]
                                 : word == 1 ? words.word[1]
                                 : word == 2 ? words.word[2]
                                             : words.word[3];
      values[i] *= to_uniform(bits) < keep ? scale : 0;
    }
    y.store(row, pack, values);
  }
};

}  // namespace

void dropout(Context& context, const NVMatrix& x, double keep, double scale, const StepKey& key, const Output& y) {
  require_images(context, x, flat_shape(x), x, "dropout: x");
  require_output(context, y, flat_shape(x), x, "dropout: y");
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows(), pack_count(x),
           Dropout<T>{Ref<T>(x), static_cast<float>(keep), static_cast<Real<T>>(scale), key, Sink<T>(y)});
  });
}

}  // namespace cudaconv
