// The layouts for few cases against the plain one, on nets that have all that each takes. random_graphs_test.cpp has
// the changes of layout.
#include <algorithm>

#include "convnet/plan/few_cases/layouts.h"
#include "convnet/train/gradient_check.h"
#include "tests/support/rewritten.h"

namespace convnet {
namespace {

using namespace support;

const Sections kNet = {"large type=interpolate sizeX=48 inputs=images",
                       "stem type=conv filters=16 filterSize=7 stride=2 padding=3 biases=0 inputs=large",
                       "norm0 type=batchnorm neuron=relu inputs=stem",
                       "pool type=pool pool=max sizeX=2 stride=2 inputs=norm0",
                       "wide type=conv filters=136 filterSize=1 biases=0 inputs=pool",
                       "norm1 type=batchnorm neuron=brelu[1.5] inputs=wide",
                       "depthwise type=conv filters=1 groups=136 filterSize=5 padding=2 biases=0 inputs=norm1",
                       "norm2 type=batchnorm neuron=silu inputs=depthwise",
                       "narrow type=conv filters=16 filterSize=3 padding=1 biases=0 inputs=norm2",
                       "norm3 type=batchnorm inputs=narrow",
                       "sum type=eltsum neuron=relu inputs=norm3,pool",
                       "grouped type=conv filters=4 groups=4 filterSize=3 padding=2 dilation=2 neuron=gelu inputs=sum",
                       "up type=convtranspose filters=8 filterSize=4 stride=2 padding=1 inputs=grouped",
                       "joined type=concat inputs=norm0,up",
                       "norm4 type=batchnorm neuron=hardswish inputs=joined",
                       "means type=pool pool=avg sizeX=0 inputs=norm4",
                       "gate type=conv filters=24 filterSize=1 neuron=logistic inputs=means",
                       "gated type=eltprod inputs=norm4,gate",
                       "down type=conv filters=24 filterSize=3 stride=2 padding=1 neuron=tanh[1,1] inputs=gated",
                       "head type=conv filters=5 filterSize=1 inputs=down",
                       "cost type=cost.sum2 coeff=0.001 inputs=head"};

void nothing(Program& /*program*/) {}

Index count_of(const Program& program, std::string_view name) {
  return std::ranges::count(program.ops, name, &Op::name);
}

double relative_error(const std::vector<double>& want, const std::vector<double>& got) {
  return GradientCheck{"", want, got}.relative_error();
}

TEST(Strips, GiveTheSameStep) {
  for (const auto& [cases, strips] : {std::pair{1, 2}, {2, 3}, {3, 4}, {2, 8}}) {
    const ProgramRun run{Backend::kCpu, DType::kFloat64, cases};
    const auto fold = [&, strips = strips](Program& program) {
      EXPECT_TRUE(few_cases::fold_into_strips(program, strips));
      EXPECT_GT(count_of(program, "add_halo"), 0);
    };
    EXPECT_LT(relative_error(after_running(kNet, run, nothing), after_running(kNet, run, fold)), 1e-12) << strips;
  }
}

class TensorCoreLayouts : public OnTarget {
 protected:
  // In bfloat16 a layout may be as far from float64 as the plain one is, and a little more by chance.
  static void expect_as_exact(Index cases, const char* features, const std::function<void(Program&)>& rewrite) {
    const std::vector<double> exact = after_running(kNet, {Backend::kCpu, DType::kFloat64, cases, features}, nothing);
    const ProgramRun run{GetParam().backend, dtype(), cases, features};
    const double plain = relative_error(exact, after_running(kNet, run, nothing));
    EXPECT_LT(plain, 0.02);
    EXPECT_LT(relative_error(exact, after_running(kNet, run, rewrite)), 1.5 * plain) << cases << " cases";
  }
};
RUN_ON(TensorCoreLayouts,
       (std::vector<support::Target>{{Backend::kSm80, DType::kBFloat16}, {Backend::kSm90, DType::kBFloat16}}));

TEST_P(TensorCoreLayouts, SmallMinibatchesTrainInStrips) {
  for (const int cases : {2, 4, 6})
    expect_as_exact(cases, nullptr, [](Program& program) { few_cases::fold_into_strips(program, 4); });
}

TEST_P(TensorCoreLayouts, SmallMinibatchesPredictInChannelPacks) {
  for (const int cases : {1, 2, 7}) {
    expect_as_exact(cases, "head", [](Program& program) {
      few_cases::pack_channels(program);
      EXPECT_EQ(count_of(program, "pack_channels"), 1);
      EXPECT_EQ(count_of(program, "unpack_channels"), 1);
    });
  }
}

}  // namespace
}  // namespace convnet
