// Convolutions that take the padding for cases. The arena starts as NaN, so padding that is wrongly trusted shows.
#include "convnet/fusion/padding.h"

#include <algorithm>

#include "convnet/ops/conv.h"
#include "convnet/ops/stem.h"
#include "convnet/plan/long_rows.h"
#include "convnet/plan/ragged_strips.h"
#include "convnet/train/gradient_check.h"
#include "tests/support/rewritten.h"

namespace convnet {
namespace {

using namespace support;

const Sections kNet = {"large type=interpolate sizeX=14 inputs=images",
                       "stem type=conv filters=16 filterSize=3 padding=1 biases=0 inputs=large",
                       "norm0 type=batchnorm neuron=relu inputs=stem",
                       "first type=conv filters=16 filterSize=3 padding=1 biases=0 inputs=norm0",
                       "norm1 type=batchnorm inputs=first",
                       "sum type=eltsum neuron=relu inputs=norm1,norm0",
                       "shortcut type=conv filters=24 filterSize=1 stride=2 biases=0 inputs=sum",
                       "norm2 type=batchnorm inputs=shortcut",
                       "strided type=conv filters=8 filterSize=3 stride=2 padding=1 neuron=relu inputs=sum",
                       "biased type=conv filters=24 filterSize=3 padding=1 biases=0 inputs=strided",
                       "norm3 type=batchnorm neuron=silu inputs=biased",
                       "joined type=concat inputs=norm2,norm3",
                       "mixed type=conv filters=8 filterSize=1 biases=0 inputs=joined",
                       "norm4 type=batchnorm inputs=mixed",
                       "up type=convtranspose filters=8 filterSize=2 stride=2 biases=0 inputs=norm4",
                       "norm5 type=batchnorm inputs=up",
                       "head type=conv filters=5 filterSize=1 inputs=norm5",
                       "cost type=cost.sum2 coeff=0.001 inputs=head"};

void nothing(Program& /*program*/) {}

// The layers whose weight gradients sum over the padding.
std::vector<std::string> trusting_layers(const Program& program) {
  std::vector<std::string> names;
  for (const Op& op : program.ops) {
    const auto* wgrad = op.as<op::ConvWgrad>();
    if (wgrad != nullptr && program.tensors[wgrad->dy].shows_padding)
      names.push_back(op.label.substr(0, op.label.find('.')));
  }
  return names;
}

class PaddingAsCases : public OnTarget {};
RUN_ON(PaddingAsCases,
       (std::vector<support::Target>{
           {Backend::kCpu, DType::kBFloat16}, {Backend::kSm80, DType::kBFloat16}, {Backend::kSm90, DType::kBFloat16}}));

TEST_P(PaddingAsCases, SmallRaggedStepsAreAsExactAsWholeOnes) {
  const auto error = [](Index cases, const std::vector<std::string>& trusting) {
    const auto widen = [&](Program& program) {
      if (GetParam().backend == Backend::kCpu) take_padding_as_cases(program);  // elsewhere fusion has
      EXPECT_EQ(trusting_layers(program), trusting) << cases << " cases";
    };
    return GradientCheck{"", after_running(kNet, {Backend::kCpu, DType::kFloat64, cases}, nothing),
                         after_running(kNet, {GetParam().backend, dtype(), cases}, nothing, widen)}
        .relative_error();
  };
  const double whole = error(8, {});
  EXPECT_LT(whole, 0.02);
  for (const int cases : {7, 9, 19, 61})
    EXPECT_LT(error(cases, {"up", "mixed", "biased", "strided", "shortcut", "first"}), 1.5 * whole)
        << cases << " cases";
}

const Sections kResidualNet = {"stem type=conv filters=16 filterSize=3 padding=1 biases=0 inputs=images",
                               "norm0 type=batchnorm neuron=relu inputs=stem",
                               "wide type=conv filters=48 filterSize=3 padding=1 biases=0 inputs=norm0",
                               "norm1 type=batchnorm neuron=silu inputs=wide",
                               "narrow type=conv filters=16 filterSize=3 padding=1 biases=0 inputs=norm1",
                               "norm2 type=batchnorm inputs=narrow",
                               "sum type=eltsum neuron=relu inputs=norm2,norm0",
                               "other type=conv filters=16 filterSize=3 padding=1 biases=0 inputs=sum",
                               "norm3 type=batchnorm inputs=other",
                               "second type=eltsum neuron=relu inputs=norm3,sum",
                               "strided type=conv filters=8 filterSize=3 stride=2 padding=1 biases=0 inputs=second",
                               "norm4 type=batchnorm neuron=relu inputs=strided",
                               "mean type=pool pool=avg sizeX=2 stride=1 inputs=norm4",
                               "scores type=fc outputs=5 inputs=mean",
                               "probs type=softmax inputs=scores",
                               "cost type=cost.logreg inputs=labels,probs"};

TEST_P(PaddingAsCases, SmallStepsOnLongRowsAreAsExactAsOnShortOnes) {
  for (const Index cases : {49, 56, 115}) {
    const auto lengthen = [](Program& program) { EXPECT_TRUE(lengthen_rows(program)); };
    const auto widen = [&](Program& program) {
      if (GetParam().backend == Backend::kCpu) take_padding_as_cases(program);
      EXPECT_EQ(trusting_layers(program), (std::vector<std::string>{"strided", "other", "narrow", "wide"}));
    };
    const std::vector<double> exact = after_running(kResidualNet, {Backend::kCpu, DType::kFloat64, cases}, nothing);
    const ProgramRun run{GetParam().backend, dtype(), cases};
    const double on_short = GradientCheck{"", exact, after_running(kResidualNet, run, nothing)}.relative_error();
    const double on_long = GradientCheck{"", exact, after_running(kResidualNet, run, lengthen, widen)}.relative_error();
    EXPECT_LT(on_short, 0.02) << cases << " cases";
    EXPECT_LT(on_long, 1.5 * on_short) << cases << " cases";
  }
}

TEST_P(PaddingAsCases, SmallStemsGiveTheSameStepFromAlignedRows) {
  if (GetParam().backend == Backend::kCpu) GTEST_SKIP() << "the CPU has no fused stem";
  const Sections net = {"stem type=conv filters=48 filterSize=3 padding=13 biases=0 inputs=images",
                        "norm type=batchnorm neuron=relu inputs=stem",
                        "pool type=pool pool=max sizeX=3 stride=2 padding=1 inputs=norm",
                        "cost type=cost.sum2 coeff=0.001 inputs=pool"};
  const auto lengthen = [](Program& program) {
    const auto stem = std::ranges::find_if(program.ops, [](const Op& op) { return op.as<op::StemFprop>() != nullptr; });
    ASSERT_NE(stem, program.ops.end());
    program.tensors.lengthen_rows(stem->as<op::StemFprop>()->x, 128);
  };
  const ProgramRun run{GetParam().backend, dtype(), 67};
  EXPECT_EQ(after_running(net, run, nothing, lengthen), after_running(net, run, nothing));
}

TEST_P(PaddingAsCases, SmallStepsInStripsAreAsExactAsPlainOnes) {
  const Backend backend = GetParam().backend;
  if (backend == Backend::kSm80) GTEST_SKIP() << "only sm90 convolves strips";
  const auto check = [&](const Sections& net, cudaconv::StripLayout layout, int convolutions) {
    SCOPED_TRACE(nvmatrix::concat(layout.count, " strips of ", layout.cases, " cases"));
    const auto move = [&](Program& program) {
      if (backend == Backend::kCpu) take_padding_as_cases(program);
      EXPECT_TRUE(move_to_strips(program, layout, backend));
      const auto is_on_strips = [](const Op& op) {
        return op.as<op::ConvWgrad>() != nullptr && op.as<op::ConvWgrad>()->strips;
      };
      EXPECT_EQ(std::ranges::count_if(program.ops, is_on_strips), backend == Backend::kSm90 ? convolutions : 0);
    };
    const std::vector<double> exact = after_running(net, {Backend::kCpu, DType::kFloat64, layout.cases}, nothing);
    const ProgramRun run{backend, dtype(), layout.cases};
    const double plain = GradientCheck{"", exact, after_running(net, run, nothing)}.relative_error();
    EXPECT_LT(plain, 0.02);
    EXPECT_LT((GradientCheck{"", exact, after_running(net, run, nothing, move)}.relative_error()), 1.5 * plain);
  };
  check(kNet, {7, 24}, 8);
  check(kNet, {7, 19}, 6);
  check(kNet, {2, 32}, 3);
  check(kResidualNet, {3, 40}, 5);
  check(kResidualNet, {3, 69}, 4);
}

}  // namespace
}  // namespace convnet
