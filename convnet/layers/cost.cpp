#include "convnet/layers/cost.h"

#include <algorithm>

namespace convnet {

Cost::Cost(const LayerSetup& setup, std::string title, int numbers, int classes)
    : coeff_(setup.options.real("coeff")), numbers_(numbers), classes_(classes) {
  info_.title = std::move(title);
  info_.output = Shape::flat(0);
  for (int i = 0; i < setup.options.count("children"); ++i) {
    const std::string& name = setup.options.text("children", i);
    const auto child = std::ranges::find(setup.net.layers, name, &LayerSpec::name);
    if (child == setup.net.layers.end() || &*child >= &setup.spec || child->type != setup.spec.type) {
      setup.options.fail("children", "its child '", name, "' must be an earlier layer of type ", setup.spec.type);
    }
    children_.push_back(name);
  }
}

std::vector<double> Cost::summarize(std::vector<double> sums, Index cases) const {
  for (double& sum : sums) sum /= static_cast<double>(cases);
  return sums;
}

Keys Cost::keys() {
  return {Key::real("coeff", "its weight in the objective; this scales the gradient and not the printed numbers")
              .parameter()
              .otherwise("1")
              .required_in(kOld),
          Key::text("children",
                    "earlier costs of the same type, whose numbers are added to this one's and not printed apart")
              .list()
              .otherwise("")
              .only_in(kV2 | kV3)};
}

}  // namespace convnet
