#include <algorithm>

#include "convnet/fusion/fuse.h"
#include "convnet/ops/conv.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/pool.h"
#include "convnet/ops/update.h"
#include "convnet/plan/arena.h"
#include "convnet/plan/description.h"
#include "convnet/plan/long_rows.h"
#include "convnet/plan/planner.h"
#include "cudaconv/neurons/forms.h"
#include "nvmatrix/memory.h"
#include "tests/support/nets.h"

namespace convnet {
namespace {

using namespace support;
using cudaconv::NeuronForm;

Sections chain(int layers) {
  Sections sections;
  std::string last = "images";
  for (int i = 0; i < layers; ++i) {
    sections.push_back(concat("conv", i, " type=conv filters=8 filterSize=3 padding=1 neuron=relu inputs=", last));
    last = concat("conv", i);
  }
  sections.push_back("cost type=cost.sum2 inputs=" + last);
  return sections;
}

Program training_program(const Sections& sections, Fusion fusion, Backend backend = Backend::kCpu, Index cases = 9) {
  const Net net = make_net(sections, {});
  Context context(Device::cpu());
  NetMemory memory(net.graph(), backend == Backend::kCpu ? DType::kFloat32 : DType::kBFloat16, context);
  Program program = make_program(net.graph(), memory, context,
                                 {.mode = Mode::kTrain, .cases = cases, .due = updates_due(net.graph(), 0)}, cases);
  fuse(program, fusion, backend);
  return program;
}

std::vector<std::string> main_stream(const Sections& sections, bool fused) {
  std::vector<std::string> labels;
  for (const Op& op : training_program(sections, fused ? Fusion::kAll : Fusion::kNone).ops) {
    if (op.stream == Stream::kMain) labels.push_back(op.label);
  }
  return labels;
}

const Sections kPooledNet = {"conv0 type=conv filters=8 filterSize=3 padding=1 neuron=relu inputs=images",
                             "pool type=pool pool=max sizeX=2 stride=2 inputs=conv0",
                             "conv1 type=conv filters=70 filterSize=3 padding=1 neuron=relu inputs=pool",
                             "local type=local filters=15 filterSize=2 inputs=conv1",
                             "wide type=fc outputs=133 neuron=relu inputs=local",
                             "scores type=fc outputs=4 inputs=wide",
                             "probs type=softmax inputs=scores",
                             "cost type=cost.logreg inputs=labels,probs"};

const Op* find_op(const Program& program, std::string_view label) {
  const auto found = std::ranges::find(program.ops, label, &Op::label);
  return found != program.ops.end() ? &*found : nullptr;
}

TEST(Fusion, MasksAMaxPoolByItsOutput) {
  const Program program = training_program(kPooledNet, Fusion::kAll);
  EXPECT_TRUE(find_op(program, "pool.backward")->as<op::PoolGrad>()->dx.is_plain());
  const auto* mask = find_step<step::NeuronGrad>(find_op(program, "conv1.input_grad")->as<op::ConvDgrad>()->dx.after);
  ASSERT_NE(mask, nullptr);
  EXPECT_TRUE(program.tensors.same(mask->saved, find_op(program, "pool.forward")->as<op::Pool>()->y));
}

TEST(Fusion, Sm90PoolsInConvolutionsSumsBiasesInGradientsAndMultipliesInUpdates) {
  const Program program = training_program(kPooledNet, Fusion::kAll, Backend::kSm90);
  EXPECT_NE(find_op(program, "conv0.forward+pool.forward"), nullptr);
  EXPECT_NE(find_op(program, "wide.weight_grad+update"), nullptr);
  for (const char* gone : {"pool.forward", "conv0.bias_grad", "local.bias_grad", "wide.weight_grad"}) {
    EXPECT_EQ(find_op(program, gone), nullptr) << gone;
  }
  Sections shared = kPooledNet;
  shared.emplace_back("other type=cost.sum2 inputs=conv0");
  EXPECT_NE(find_op(training_program(shared, Fusion::kAll, Backend::kSm90), "pool.forward"), nullptr);
}

TEST(Fusion, UnpoolsInNormalisationsOnAGpu) {
  NEEDS_GPU();
  const Sections sections = {"conv type=conv filters=21 filterSize=3 padding=1 neuron=relu initW=0.3 inputs=images",
                             "norm type=cmrnorm size=5 scale=0.5 pow=0.75 inputs=conv",
                             "pool type=pool pool=max sizeX=3 stride=2 rounding=up inputs=norm",
                             "cost type=cost.sum2 inputs=pool"};
  const Program program = training_program(sections, Fusion::kExact, Backend::kSimt);
  EXPECT_NE(find_op(program, "pool.backward+norm.backward"), nullptr);
  EXPECT_TRUE(after_training(sections, {.device = Device::gpu(0), .fusion = Fusion::kExact}) ==
              after_training(sections, {.device = Device::gpu(0), .fusion = Fusion::kNone}));
}

const Sections kResidualNet = {"conv0 type=conv filters=8 filterSize=3 padding=1 biases=0 init=he inputs=images",
                               "norm0 type=batchnorm neuron=silu inputs=conv0",
                               "conv1 type=conv filters=8 filterSize=3 padding=1 biases=0 init=he inputs=norm0",
                               "norm1 type=batchnorm inputs=conv1",
                               "sum1 type=eltsum neuron=relu inputs=norm1,norm0",
                               "conv2 type=conv filters=5 filterSize=3 padding=1 biases=0 init=he inputs=sum1",
                               "norm2 type=batchnorm inputs=conv2",
                               "side type=conv filters=5 filterSize=1 biases=0 init=he inputs=sum1",
                               "side_norm type=batchnorm inputs=side",
                               "sum2 type=eltsum neuron=relu inputs=norm2,side_norm",
                               "scores type=fc outputs=4 init=uniform inputs=sum2",
                               "probs type=softmax inputs=scores",
                               "cost type=cost.logreg inputs=labels,probs"};

TEST(Fusion, BatchNormsTakeInEverySumAndNeuronOfAResidualNet) {
  for (const std::string& label : main_stream(kResidualNet, true)) {
    EXPECT_TRUE(!label.starts_with("sum") && label.find("neuron") == std::string::npos) << label;
  }
  expect_right_gradients(kResidualNet);
  for (const char* precision : {"fp32", "bf16"}) {
    EXPECT_TRUE(after_training(kResidualNet, {.precision = precision}) ==
                after_training(kResidualNet, {.precision = precision, .fusion = Fusion::kNone}));
  }
}

TEST(Fusion, AShortcutRunsBesideItsTrunkInTraining) {
  const auto forward_of = [](Backend backend, bool training) {
    const Net net = make_net(kResidualNet, {});
    std::vector<std::string> convs_and_norms;
    for (const OpDescription& op : describe_plan(net.graph(), {backend, DType::kBFloat16, 64, training}).ops) {
      if (op.label.starts_with("conv2.f") || op.label.starts_with("norm2.f") || op.stream == "branches")
        convs_and_norms.push_back(op.label + " on " + op.stream);
    }
    return convs_and_norms;
  };
  using Labels = std::vector<std::string>;
  EXPECT_EQ(forward_of(Backend::kSm90, true), (Labels{"conv2.forward on main", "side.forward on branches",
                                                      "side_norm.forward on branches", "norm2.forward on main"}));
  EXPECT_EQ(forward_of(Backend::kSm90, false), Labels{"conv2.forward+norm2.forward on main"});
  EXPECT_EQ(forward_of(Backend::kCpu, true), (Labels{"conv2.forward on main", "norm2.forward on main"}));
}

// The kernels on the main stream, as `convnet describe --plan` writes them.
std::vector<std::string> kernels(const Sections& sections, bool training = true) {
  const Net net = make_net(sections, {});
  std::vector<std::string> all;
  for (const OpDescription& op : describe_plan(net.graph(), {Backend::kSm90, DType::kBFloat16, 9, training}).ops) {
    std::string text;
    for (const std::string& step : op.prologue) text += step + '>';
    text += op.name;
    for (const std::string& step : op.epilogue) text += '>' + step;
    if (op.stream == "main") all.push_back(text);
  }
  return all;
}

void expect_fusion_changes_no_bit(const Sections& sections, Device device = Device::cpu()) {
  for (const char* precision : {"fp32", "bf16"}) {
    EXPECT_TRUE(after_training(sections, {.device = device, .precision = precision, .fusion = Fusion::kExact}) ==
                after_training(sections, {.device = device, .precision = precision, .fusion = Fusion::kNone}))
        << precision;
  }
}

Sections norm_with(const NeuronForm& form) {
  const std::string neuron = concat(form.name, std::array{"", "[1.7]", "[1.7,0.6]"}.at(form.parameters));
  // The bias keeps roots and logarithms in their domain.
  const bool needs_positives = form.name == "sqrt" || form.name == "log";
  return {
      "conv type=conv filters=5 filterSize=3 biases=0 init=he inputs=images",
      concat("norm type=batchnorm initScale=2 initB=", needs_positives ? 30 : 0, " neuron=", neuron, " inputs=conv"),
      "next type=conv filters=2 filterSize=1 initW=0.01 inputs=norm", "cost type=cost.sum2 coeff=0.01 inputs=next"};
}

TEST(Fusion, ABatchNormTakesInEveryNeuronBothWays) {
  for (const NeuronForm& form : cudaconv::registered_neurons()) {
    SCOPED_TRACE(form.name);
    EXPECT_EQ(kernels(norm_with(form)),
              (std::vector<std::string>{"gather", "conv_fprop", concat("batch_norm>", form.name), "conv_fprop",
                                        "take_columns", "take_columns", "scale_shift", "conv_dgrad",
                                        concat(form.name, "_grad>batch_norm_grad"), "advance_clock"}));
    expect_fusion_changes_no_bit(norm_with(form));
  }
}

// Each layer reads all that came before it: from the last concat and one more part, or from a list of all the parts.
Sections dense_block(bool lists_all) {
  Sections sections = {"new0 type=conv filters=4 filterSize=3 padding=1 init=he inputs=images"};
  std::string parts = "new0", joined = "new0";
  for (int i = 1; i <= 3; ++i) {
    sections.push_back(concat("norm", i, " type=batchnorm neuron=relu inputs=", joined));
    sections.push_back(concat("new", i, " type=conv filters=3 filterSize=3 padding=1 biases=0 init=he inputs=norm", i));
    parts = concat(lists_all ? parts : joined, ",new", i);
    joined = concat("joined", i);
    sections.push_back(concat(joined, " type=concat inputs=", parts));
  }
  sections.insert(sections.end(), {"last type=batchnorm neuron=relu inputs=" + joined,
                                   "scores type=fc outputs=4 init=uniform inputs=last",
                                   "probs type=softmax inputs=scores", "cost type=cost.logreg inputs=labels,probs"});
  return sections;
}

TEST(Fusion, ADenseBlockCopiesNothing) {
  for (const bool lists_all : {false, true}) {
    const Sections sections = dense_block(lists_all);
    for (const bool training : {false, true}) {
      for (const std::string& kernel : kernels(sections, training))
        EXPECT_TRUE(kernel != "concat" && !kernel.starts_with("copy")) << kernel;
    }
    EXPECT_EQ(std::ranges::count(kernels(sections), "relu_grad>batch_norm_grad>add"), 3);
    expect_right_gradients(sections);
    expect_fusion_changes_no_bit(sections);
  }
}

TEST(Fusion, APartOfTwoConcatsIsCopiedOnce) {
  const Sections sections = {"a type=conv filters=2 filterSize=1 init=he inputs=images",
                             "b type=conv filters=3 filterSize=1 init=he inputs=images",
                             "c type=conv filters=4 filterSize=1 init=he inputs=images",
                             "ab type=concat inputs=a,b",
                             "ac type=concat inputs=a,c",
                             "scores type=fc outputs=4 init=uniform inputs=ab,ac",
                             "cost type=cost.sum2 inputs=scores"};
  EXPECT_EQ(std::ranges::count(kernels(sections, false), "copy"), 1);
  expect_right_gradients(sections);
  expect_fusion_changes_no_bit(sections);
}

TEST(Fusion, ChangesNoBitOfNeuronsAndDenseBlocksOnTheGpu) {
  NEEDS_GPU();
  for (const NeuronForm& form : cudaconv::registered_neurons()) {
    SCOPED_TRACE(form.name);
    expect_fusion_changes_no_bit(norm_with(form), Device::gpu(0));
  }
  for (const bool lists_all : {false, true}) expect_fusion_changes_no_bit(dense_block(lists_all), Device::gpu(0));
}

TEST(Fusion, ChangesNoBitOfAResidualNetOnTheGpu) {
  NEEDS_GPU();
  expect_agreement(kResidualNet, {.device = Device::gpu(0), .precision = "fp32"}, 1e-4);
  EXPECT_TRUE(after_training(kResidualNet, {.device = Device::gpu(0), .fusion = Fusion::kExact}) ==
              after_training(kResidualNet, {.device = Device::gpu(0), .fusion = Fusion::kNone}));
}

TEST(Fusion, OnTensorCoresChangesOnlyTheRounding) {
  NEEDS_GPU();
  expect_fusion_changes_only_rounding(kPooledNet);
}

TEST(Fusion, FoldsEveryReluOfAChainBothWays) {
  EXPECT_EQ(main_stream(chain(2), true), (std::vector<std::string>{"images.gather", "conv0.forward", "conv1.forward",
                                                                   "cost.backward", "conv1.input_grad", "advance"}));
  EXPECT_EQ(main_stream(chain(2), false).size(), 10);
}

TEST(Planner, ComputesNoGradientBelowTheLowestLayerThatLearns) {
  Sections sections = chain(2);
  sections[0] += " epsW=0 epsB=0";
  EXPECT_EQ(main_stream(sections, true),
            (std::vector<std::string>{"images.gather", "conv0.forward", "conv1.forward", "cost.backward", "advance"}));
}

TEST(Arena, ATestTakesNoMoreMemoryForADeeperNet) {
  const auto arena_bytes = [](int layers) {
    Net net = make_net(chain(layers), {});
    net.evaluate(make_data(9));
    return net.arena_bytes();
  };
  EXPECT_EQ(arena_bytes(30), arena_bytes(3));
  EXPECT_EQ(arena_bytes(3) % nvmatrix::kAllocationAlignment, 0);
}

TEST(Planner, GivesWholeLinesToImagesThatOnlyAStemReads) {
  const auto stride = [](Index cases, const std::string& summed) {
    const Sections net = {"stem type=conv filters=64 filterSize=3 padding=17 biases=0 inputs=images",
                          "norm type=batchnorm neuron=relu inputs=stem",
                          "pool type=pool pool=max sizeX=3 stride=2 padding=1 inputs=norm",
                          "scores type=fc outputs=2 inputs=" + summed, "cost type=cost.sum2 inputs=scores"};
    Program program = training_program(net, Fusion::kAll, Backend::kSm90, cases);
    align_input_of_stem(program);
    const auto images = std::ranges::find(program.ops, "images.gather", &Op::label);
    return program.tensors.stride(images->operands().uses.back().tensor);
  };
  EXPECT_EQ(stride(200, "pool"), 256);
  EXPECT_EQ(stride(200, "pool,images"), 200);
  EXPECT_EQ(stride(208, "pool"), 208);
  EXPECT_EQ(stride(40, "pool"), 40);
}

// It would otherwise wait for the input gradient, beside which it is meant to run.
TEST(Arena, AWeightGradientKeepsClearOfTheFlippedWeightsBeforeIt) {
  const Program program = training_program(chain(6), Fusion::kAll, Backend::kSm90);
  const ArenaLayout layout = lay_out(program);
  const auto begin = [&](Tensor tensor) { return layout.offsets.at(program.tensors.root(tensor).id); };
  const auto end = [&](Tensor tensor) { return begin(tensor) + program.tensors.padded_bytes(tensor); };
  int pairs = 0;
  for (std::size_t i = 1; i < program.ops.size(); ++i) {
    const auto* dgrad = program.ops[i - 1].as<op::ConvDgrad>();
    const auto* wgrad = program.ops[i].as<op::ConvWgrad>();
    if (dgrad == nullptr || wgrad == nullptr) continue;
    EXPECT_TRUE(end(dgrad->weights) <= begin(wgrad->dw) || end(wgrad->dw) <= begin(dgrad->weights)) << i;
    ++pairs;
  }
  EXPECT_EQ(pairs, 5);
}

TEST(Arena, TheMainStreamWaitsForAnUpdateOnlyToSaveMemory) {
  constexpr Index kCols = 4096;
  const auto reuses_the_gradient = [](Index rows_at_the_peak) {
    Program program;
    const auto zeros = [&](Index rows, Stream stream) {
      const Tensor tensor = program.tensors.add(rows, kCols, DType::kFloat32);
      program.ops.emplace_back(op::Zero{tensor}).stream = stream;
      return tensor;
    };
    zeros(rows_at_the_peak, Stream::kMain);
    const Tensor gradient = zeros(2048, Stream::kEvenWeights);
    program.ops.emplace_back(op::SgdUpdate{{}, gradient}).stream = Stream::kEvenWeights;
    for (int i = 0; i < 5; ++i) zeros(1, Stream::kMain);
    const Tensor later = zeros(2048, Stream::kMain);
    const ArenaLayout layout = lay_out(program);
    return layout.offsets.at(later.id) == layout.offsets.at(gradient.id);
  };
  EXPECT_FALSE(reuses_the_gradient(5000));
  EXPECT_TRUE(reuses_the_gradient(2048));
}

TEST(Plan, ReplaysAreCountedAndKeepTheirArena) {
  NEEDS_GPU();
  Net net = make_net(chain(3), {.device = Device::gpu(0)});
  const Dataset data = make_data(900);
  net.train(data);
  const Index arena = net.arena_bytes();
  const nvmatrix::Counters first = net.counters();
  net.train(data);
  EXPECT_EQ(net.arena_bytes(), arena);
  EXPECT_EQ(first.at(concat("conv.forward.", name_of(net.backend()))), 3 * 100);
  EXPECT_EQ(net.counters().at(concat("conv.forward.", name_of(net.backend()))), 3 * 200);
}

}  // namespace
}  // namespace convnet
