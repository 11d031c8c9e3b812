#include "convnet/layers/image_map.h"

namespace convnet {

void ImageMap::add(LayerPass& pass, Tensor from, Target to, bool transposed) const {
  const auto table = [&](const Fill& fill, int inputs, int outputs) {
    if (!fill) return Tensor{};
    AxisMap map(inputs, outputs);
    fill(map, inputs, outputs);
    return pass.constant(transposed ? map.transposed().table() : map.table(), DType::kFloat64);
  };
  add_remap(pass, transposed ? output : input, transposed ? input : output, from,
            {table(channels, input.channels, output.channels), table(down, input.height, output.height),
             table(across, input.width, output.width)},
            to);
}

void add_remap(LayerPass& pass, const ImageShape& input, const ImageShape& output, Tensor from,
               const std::vector<Tensor>& tables, Target to) {
  pass.add("remap", to, {from, tables.at(0), tables.at(1), tables.at(2)}, [input, output](const OpCall& op) {
    cudaconv::remap(op.context, {input, output, op.optional_in(1), op.optional_in(2), op.optional_in(3)}, op.in(0),
                    op.output());
  });
}

}  // namespace convnet
