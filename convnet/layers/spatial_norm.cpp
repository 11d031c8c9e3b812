// rnorm and cnorm. With v = x, or for cnorm x less its window's mean:
//
//   D = minDiv + a * (the window's sum of v^2),   y = x * D^-pow
//   dx = dy * D^-pow + (the gradient through v of) -2 * a * pow * v * (sum over the windows that hold it of dy * y / D)
#include <algorithm>

#include "convnet/kernels/pointwise.h"
#include "convnet/layers/image_map.h"
#include "convnet/layers/norm_keys.h"
#include "convnet/layers/onnx_norm.h"
#include "convnet/layers/registry.h"
#include "convnet/ops/matrix.h"

namespace convnet {
namespace {

struct TimesPower {
  static constexpr const char* kName = "times_power";

  double base, scale, exponent;
  In factor, sums;
  Out y;

  Operands operands() const { return {factor, sums, y}; }
  void run(const Launch& on) const { times_power(on.context, on[factor], on[sums], base, scale, exponent, on[y]); }
};

ImageMap window_map(const ImageShape& image, int size, bool averages) {
  const ImageMap::Fill fill = [=](AxisMap& map, int inputs, int outputs) {
    for (int i = 0; i < outputs; ++i) {
      const int begin = std::max(i - size / 2, 0);
      const auto end = static_cast<int>(std::min<Index>(Index{i} - size / 2 + size, inputs));
      for (int j = begin; j < end; ++j) map.add(i, j, averages ? 1.0 / (end - begin) : 1);
    }
  };
  return {image, image, {}, fill, fill};
}

class SpatialNormLayer final : public Layer {
 public:
  SpatialNormLayer(const LayerSetup& setup, bool centres)
      : centres_(centres),
        size_(setup.options.integer("size")),
        sum_(window_map(setup.image(), size_, false)),
        mean_(window_map(setup.image(), size_, true)),
        scale_(setup.options.real("scale") / setup.options.real("size") / setup.options.real("size")),
        power_(setup.options.real("pow")),
        min_div_(setup.options.real("minDiv")) {
    info_.title = centres ? "contrast-normalization" : "response-normalization";
    info_.output = {setup.image()};
  }

  void forward(LayerPass& pass) const override {
    const Tensor v = pass.keep(centres_ ? less_mean(pass, pass.input(0), false) : pass.input(0));
    const Tensor sums = pass.keep(pass.temporary_like(v));
    sum_.forward(pass, product(pass, v, v), {sums});
    add_times_power(pass, pass.input(0), sums, -power_, {pass.output()});
  }

  void backward(LayerPass& pass) const override {
    const Tensor v = pass.kept(0);
    const Tensor sums = pass.kept(1);
    const Tensor ratios = pass.temporary_like(v);
    const Tensor pull = pass.temporary_like(v);
    add_times_power(pass, product(pass, pass.output_grad(), pass.input(0)), sums, -power_ - 1, {ratios});
    sum_.backward(pass, ratios, {pull});
    const Tensor at_v = product(pass, v, pull);
    const Tensor at_x = centres_ ? less_mean(pass, at_v, true) : at_v;
    add_times_power(pass, pass.output_grad(), sums, -power_, pass.input_grad(0));
    pass.add_scaled("backward", pass.input_grad(0), at_x, -2 * scale_ * power_);
  }

  OnnxValue to_onnx(OnnxBuilder& onnx) const override {
    if (centres_) onnx.refuse_type();
    const Index channels = sum_.input.channels;
    const OnnxConstant window{{channels, 1, size_, size_},
                              std::vector(channels * size_ * size_, static_cast<float>(scale_))};
    const Dims pads{size_ / 2, size_ / 2, (size_ - 1) / 2, (size_ - 1) / 2};
    return divide_by_norm(onnx, onnx.image_input(sum_.input), window, {{"group", channels}, {"pads", pads}}, min_div_,
                          power_);
  }

 private:
  static Tensor product(LayerPass& pass, Tensor a, Tensor b, nvmatrix::Binary function = nvmatrix::Binary::kMultiply) {
    const Tensor result = pass.temporary_like(a);
    pass.add("combine", op::Binary{function, a, b, result});
    return result;
  }

  Tensor less_mean(LayerPass& pass, Tensor values, bool transposed) const {
    const Tensor mean = pass.temporary_like(values);
    transposed ? mean_.backward(pass, values, {mean}) : mean_.forward(pass, values, {mean});
    return product(pass, values, mean, nvmatrix::Binary::kSubtract);
  }

  void add_times_power(LayerPass& pass, Tensor factor, Tensor sums, double exponent, Target to) const {
    pass.add_overwriting("divide", to,
                         [&](Tensor y) { return TimesPower{min_div_, scale_, exponent, factor, sums, y}; });
  }

  bool centres_;
  int size_;
  ImageMap sum_, mean_;
  double scale_, power_, min_div_;
};

}  // namespace

LayerTypes spatial_norm_types() {
  const Keys keys = norm_keys("the side of a window") + Keys{Key::unused("blocked", "no effect").only_in(kOld)};
  return {
      {"rnorm", "Divides each value by (minDiv + scale / size^2 * the sum of squares over neighbouring pixels) ^ pow.",
       1, 1, keys, make_layer<SpatialNormLayer, false>},
      {"cnorm", "As `rnorm`, but each pixel in the sum has its own window's mean taken off first.", 1, 1, keys,
       make_layer<SpatialNormLayer, true>}};
}

}  // namespace convnet
