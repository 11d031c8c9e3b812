#include "convnet/plan/arena.h"
#include "convnet/plan/fusion.h"
#include "convnet/plan/planner.h"
#include "nvmatrix/memory.h"
#include "tests/support/nets.h"

namespace convnet {
namespace {

using namespace support;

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

std::vector<std::string> main_lane(const Sections& sections, bool fused) {
  const Net net = make_net(sections, {});
  Context context(Device::cpu());
  NetMemory memory(net.graph(), DType::kFloat32, context);
  Program program = make_program(net.graph(), memory, context,
                                 {.mode = Mode::kTrain, .cases = 9, .due = updates_due(net.graph(), 0)}, 9);
  if (fused) fuse(program);
  std::vector<std::string> labels;
  for (const Op& op : program.ops) {
    if (op.lane == Lane::kMain) labels.push_back(op.label);
  }
  return labels;
}

TEST(Fusion, FoldsEveryReluOfAChainBothWays) {
  EXPECT_EQ(main_lane(chain(2), true), (std::vector<std::string>{"images.gather", "conv0.forward", "conv1.forward",
                                                                 "cost.backward", "conv1.input_grad", "advance"}));
  EXPECT_EQ(main_lane(chain(2), false).size(), 10);
}

TEST(Planner, ComputesNoGradientBelowTheLowestLayerThatLearns) {
  Sections sections = chain(2);
  sections[0] += " epsW=0 epsB=0";
  EXPECT_EQ(main_lane(sections, true),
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
