#include "convnet/kernels/random_scale.h"

#include "convnet/kernels/common.h"
#include "cudaconv/remap.h"

namespace convnet {
namespace {

// The image is resized to `resized`, and the output is cut from that at `offset`.
struct Zoom {
  int resized;
  double scale;
  int offset;
};

struct WriteTable {
  RandomScale layer;
  cudaconv::StepKey key;
  int axis;
  bool transposed;
  Ref<double> table;

  NVMATRIX_HD Zoom draw() const {
    if (!layer.training) return {layer.target, layer.max_scale, 0};
    const RandomWords words = key.words(0, 0);
    // Of m sizes, number j has the weight (j + 1)^2.
    const double sizes = layer.side - static_cast<int>(layer.side / layer.max_scale) + 1;
    double remaining = to_uniform(words.word[0]) * sizes * (sizes + 1) * (2 * sizes + 1) / 6;
    int extra = 0;
    while ((remaining -= (extra + 1.0) * (extra + 1.0)) >= 0) ++extra;
    const int resized = layer.target + extra;
    const double least = larger(1.0, layer.side / (resized + 1.0));
    const double scale = least + to_uniform(words.word[1]) * (static_cast<double>(layer.side) / resized - least);
    return {resized, scale, to_choice(axis == 0 ? words.word[2] : words.word[3], extra + 1)};
  }

  NVMATRIX_HD void operator()(Index row, Index /*col*/) const {
    const Zoom zoom = draw();
    int taps = 0;
    const auto add = [&](int output, int input, double weight) {
      if (weight == 0 || (transposed && input != row)) return;
      table.set(row, 1 + 2 * taps, transposed ? output : input);
      table.set(row, 2 + 2 * taps++, weight);
    };
    const int end = transposed ? layer.target : static_cast<int>(row) + 1;
    for (int output = transposed ? 0 : static_cast<int>(row); output < end; ++output) {
      if (layer.training && zoom.resized == layer.side) {
        add(output, output + zoom.offset, 1);
        continue;
      }
      const cudaconv::Bilinear sample(layer.side, zoom.resized, zoom.scale, output + zoom.offset);
      add(output, sample.first, 1 - sample.share);
      add(output, sample.first + 1, sample.share);
    }
    table.set(row, 0, taps);
  }
};

}  // namespace

void random_scale_table(Context& context, const RandomScale& zoom, const cudaconv::StepKey& key, int axis,
                        bool transposed, const NVMatrix& table) {
  launch(context, table.rows(), 1, WriteTable{zoom, key, axis, transposed, Ref<double>(table)});
}

}  // namespace convnet
