#include "convnet/layers/label_cost.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "convnet/kernels/labels.h"
#include "convnet/kernels/pixel_costs.h"
#include "convnet/layers/softmax.h"
#include "nvmatrix/kernel/any_ref.h"

namespace convnet {
namespace {

constexpr Index kLongRun = 2048;
constexpr int kUsualIgnored = 255;
constexpr int kNoneIgnored = std::numeric_limits<int>::min();

struct AddParts {
  static constexpr const char* kName = "add_parts";

  In parts;
  Out sums;

  Operands operands() const { return {parts, sums}; }
  void run(const Launch& on) const { add_parts(on.context, on[parts], on[sums]); }
};

const SoftmaxLayer& checked_softmax(const LayerSetup& setup) {
  const LayerSetup::Input &labels = setup.inputs.front(), &scores = setup.inputs.back();
  const auto* softmax = dynamic_cast<const SoftmaxLayer*>(scores.layer);
  if (softmax == nullptr || (softmax->pixels() == 1 && labels.shape.size() != 1)) {
    const bool are_maps = softmax != nullptr && labels.shape.size() == scores.shape.image.pixels();
    setup.spec.fail_at(
        setup.spec.inputs_where, "its inputs must be labels, with one value a case, and then a softmax layer; but '",
        labels.spec->name, "' has ", labels.shape.size(), " values and '", scores.spec->name, "' is of type ",
        scores.spec->type, are_maps ? "; for a label at each pixel, give the softmax over=channels" : "");
  }
  const ImageShape mask{1, scores.shape.image.height, scores.shape.image.width};
  if (softmax->pixels() > 1 &&
      (labels.shape.is_flat ? labels.shape.size() != mask.size() : labels.shape.image != mask)) {
    setup.spec.fail_at(setup.spec.inputs_where, "'", scores.spec->name, "' is ", scores.shape, ", so '",
                       labels.spec->name, "' must be a label for each pixel, ", mask, ", and not ", labels.shape);
  }
  return *softmax;
}

}  // namespace

LabelCost::LabelCost(const LayerSetup& setup, std::string title, int numbers)
    : Cost(setup, std::move(title), numbers, checked_softmax(setup).classes()),
      pixels_(checked_softmax(setup).pixels()),
      ignored_(pixels_ > 1 && classes() <= kUsualIgnored ? kUsualIgnored : kNoneIgnored) {
  if (setup.options.has("ignore")) {
    if (pixels_ == 1) setup.options.fail("ignore", "only pixels can be ignored; leave such cases out of the data");
    ignored_ = setup.options.integer("ignore");
  }
  info_.input_kinds = {InputKind::kLabels, InputKind::kWide};
}

void LabelCost::check_labels(const NVMatrix& cases, Index first, Index count, int data_index) const {
  if (cases.dtype() == DType::kUInt8 && are_labels(cases.slice_cols(first, first + count), classes(), ignored_)) return;
  const auto labels = nvmatrix::kernel::AnyRef::of(cases);
  for (Index i = 0; i < cases.rows(); ++i) {
    for (Index place = first; place < first + count; ++place) {
      const auto label = labels.get<double>(i, place);
      if (label >= 0 && label < classes() && label == std::trunc(label)) continue;
      if (ignored_ != kNoneIgnored && label == ignored_) continue;
      throw DataError("case ", i, " has the label ", label, " in input ", data_index,
                      ", but the net's classes are 0 to ", classes() - 1,
                      ignored_ != kNoneIgnored ? concat(", and it ignores only ", ignored_) : "");
    }
  }
}

Tensor LabelCost::add_sums(LayerPass& pass, Tensor parts, Index count) {
  if (const Index run = pass.tensors()[parts].rows / count; run > kLongRun && run % kFewParts == 0)
    parts = add_sums(pass, parts, count * run / kFewParts);
  const Tensor sums = pass.temporary(count, real_dtype(pass.storage()));
  pass.add("sums", AddParts{parts, sums});
  return sums;
}

Keys LabelCost::keys() {
  return Cost::keys() +
         Keys{Key::integer("ignore", "the label of pixels that do not count; by default 255, unless that is a class")
                  .range(-1e6, 1e6)
                  .otherwise("")
                  .only_in(kV3)};
}

}  // namespace convnet
