#include "convnet/kernels/softmax.h"
#include "convnet/layers/cost.h"
#include "convnet/layers/layer_pass.h"
#include "convnet/layers/registry.h"

namespace convnet {
namespace {

constexpr int kLabels = 0;
constexpr int kProbabilities = 1;

struct Logreg {
  static constexpr const char* kName = "logreg";

  int top_k;
  double smoothing;
  In labels, probabilities, logits;
  Out numbers;

  Operands operands() const { return {labels, probabilities, logits, numbers}; }
  void run(const Launch& on) const {
    logreg_numbers(on.context, on[labels], on[probabilities], on.optional(logits), top_k, smoothing, on[numbers]);
  }
};

struct LogregGrad {
  static constexpr const char* kName = "logreg_grad";

  double scale, smoothing;
  In labels, probabilities;
  Target dlogits;

  Operands operands() const { return {labels, probabilities, dlogits}; }
  void run(const Launch& on) const {
    logreg_backward(on.context, on[labels], on[probabilities], scale, smoothing, on[dlogits], dlogits.accumulate);
  }
};

class LogregCost final : public Cost {
 public:
  explicit LogregCost(const LayerSetup& setup)
      : Cost(setup, "logistic regression", setup.options.integer("topk") > 0 ? 3 : 2,
             static_cast<int>(setup.inputs[kProbabilities].shape.size())),
        top_k_(setup.options.integer("topk")),
        smoothing_(setup.options.real("smoothing")) {
    const LayerSetup::Input& labels = setup.inputs[kLabels];
    if (labels.shape.size() != 1 || setup.inputs[kProbabilities].spec->type != "softmax") {
      setup.spec.fail_at(
          setup.spec.inputs_where, "its inputs must be labels, with one value a case, and then a softmax layer; but '",
          labels.spec->name, "' has ", labels.shape.size(), " values and '", setup.inputs[kProbabilities].spec->name,
          "' is of type ", setup.inputs[kProbabilities].spec->type);
    }
    if (top_k_ > classes()) setup.options.fail("topk", "topk=", top_k_, " exceeds the ", classes(), " classes");
    info_.input_kinds = {InputKind::kLabels, InputKind::kWide};
  }

  bool averages_views() const override { return true; }

  void forward(LayerPass& pass) const override {
    const Tensor logits = pass.multiview() ? Tensor{} : pass.input_before(kProbabilities);
    pass.add_cost(numbers(), [&](Tensor numbers) {
      return Logreg{top_k_, pass.training() ? smoothing_ : 0, pass.input(kLabels), pass.input(kProbabilities), logits,
                    numbers};
    });
  }

  void backward(LayerPass& pass) const override {
    if (!pass.wants_grad(kProbabilities)) return;
    pass.add("backward", LogregGrad{coeff(), smoothing_, pass.input(kLabels), pass.input(kProbabilities),
                                    pass.grad_before(kProbabilities)});
  }

 private:
  int top_k_;
  double smoothing_;
};

}  // namespace

LayerTypes logreg_types() {
  return {{"cost.logreg",
           "Takes labels and a softmax. Reports -log p(label), the top-1 error and the top-k error; ties get "
           "fractional credit.",
           2, 2,
           Cost::keys() + Keys{Key::integer("topk", "the k of the third number, or 0 to leave it out")
                                   .from(0)
                                   .parameter()
                                   .otherwise("1")
                                   .otherwise_in(kV1, "0")
                                   .only_in(kV2 | kV3),
                               Key::real("smoothing",
                                         "in training, the share of the label's weight that is spread over all classes")
                                   .range(0, 1)
                                   .parameter()
                                   .otherwise("0")
                                   .only_in(kV3)},
           make_layer<LogregCost>}};
}

}  // namespace convnet
