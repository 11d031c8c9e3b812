#include "convnet/kernels/random_scale.h"

#include "convnet/layers/image_map.h"
#include "convnet/layers/registry.h"

namespace convnet {
namespace {

struct DrawZoom {
  static constexpr const char* kName = "draw_zoom";

  RandomScale zoom;
  int axis;
  bool transposed;
  RandomSource random;
  Out table;

  Operands operands() const { return {random.clock, table}; }
  void run(const Launch& on) const {
    random_scale_table(on.context, zoom, random.key(on), axis, transposed, on[table]);
  }
};

class RandomScaleLayer final : public Layer {
 public:
  explicit RandomScaleLayer(const LayerSetup& setup)
      : input_(setup.image()), max_scale_(setup.options.real("maxScale")) {
    if (input_.height != input_.width) setup.spec.fail_at("", "it takes square images, not ", input_);
    const auto smallest = static_cast<int>(input_.width / max_scale_);
    const int target = setup.options.has("tgtSize") ? setup.options.integer("tgtSize") : smallest;
    if (target < std::max(smallest, 1) || target > input_.width) {
      setup.options.fail("tgtSize", "its output's side must be from ", std::max(smallest, 1), " to ", input_.width,
                         ", not ", target);
    }
    info_.title = "random scale";
    info_.output = {{input_.channels, target, target}};
  }

  void forward(LayerPass& pass) const override {
    pass.add("remap", Remap{input_,
                            info_.output.image,
                            pass.input(0),
                            {},
                            table(pass, 0, false),
                            table(pass, 1, false),
                            pass.output()});
  }

  void backward(LayerPass& pass) const override {
    pass.add("remap", Remap{info_.output.image,
                            input_,
                            pass.output_grad(),
                            {},
                            table(pass, 0, true),
                            table(pass, 1, true),
                            pass.input_grad(0)});
  }

 private:
  Tensor table(LayerPass& pass, int axis, bool transposed) const {
    const RandomScale zoom{input_.width, info_.output.image.width, max_scale_, pass.training()};
    const Tensor table =
        pass.tensors().add(transposed ? zoom.side : zoom.target, zoom.table_cols(transposed), DType::kFloat64);
    pass.add("draw", DrawZoom{zoom, axis, transposed, pass.random(""), table});
    return table;
  }

  ImageShape input_;
  double max_scale_;
};

}  // namespace

LayerTypes random_scale_types() {
  return {{"rscale",
           "Training resizes each minibatch by a random scale and cuts a random square from it. Tests resize by "
           "`maxScale`.",
           1,
           1,
           {channels_key(), Key::real("maxScale", "the most that images shrink by").range(1, 100),
            Key::integer("tgtSize", "the output's side; by default the input's over `maxScale`")
                .from(1)
                .otherwise("")
                .only_in(kV2 | kV3)},
           make_layer<RandomScaleLayer>}};
}

}  // namespace convnet
