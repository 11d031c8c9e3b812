#include "nvmatrix/random.h"

#include "nvmatrix/kernel/any_ref.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/philox.h"

namespace nvmatrix {
namespace {

struct RandomFill {
  kernel::AnyRef output;
  RandomKey key;
  bool normal;
  double shift, scale;

  NVMATRIX_HD void operator()(Index row, Index col) const {
    // A matrix has at most 2^48 elements, so only one of its indices can overflow into the spare word.
    const auto words = kernel::random_words(key.seed, key.stream, (row | col) >> 32, row, col);
    const double draw =
        normal ? kernel::to_normal<double>(words.word[0], words.word[1]) : kernel::to_uniform(words.word[0]);
    output.set(row, col, shift + scale * draw);
  }
};

void fill_random(Context& context, const NVMatrix& output, RandomKey key, bool normal, double shift, double scale) {
  require(context, output, output.rows(), output.cols(), output.dtype(), "a random fill's output");
  kernel::launch(context, output.rows(), output.cols(),
                 RandomFill{kernel::AnyRef::of(output), key, normal, shift, scale});
}

}  // namespace

void fill_uniform(Context& context, const NVMatrix& output, RandomKey key, double low, double high) {
  fill_random(context, output, key, false, low, high - low);
}

void fill_normal(Context& context, const NVMatrix& output, RandomKey key, double mean, double deviation) {
  fill_random(context, output, key, true, mean, deviation);
}

}  // namespace nvmatrix
