// A fault leaves a process without its GPU, so each of these runs in a process of its own.
#include <cstdlib>
#include <future>
#include <iostream>

#include "convnet/runtime/runner.h"
#include "convnet/runtime/weights.h"
#include "tests/support/nets.h"

namespace convnet {
namespace {

using namespace support;

const Sections kNet = {"first type=conv filters=8 filterSize=3 inputs=images",
                       "second type=conv filters=8 filterSize=3 inputs=first", "cost type=cost.sum2 inputs=second"};

// Prints the error that the calling thread gets, and exits with 0 once everything has been destroyed.
[[noreturn]] void train_with_a_wild_pointer(const char* debug) {
  setenv("CONVNET_DEBUG_SYNC", debug, 1);
  const auto train = [] {
    const Net net = make_net(kNet, {});
    Runner runner(net.graph(), DType::kFloat32, {Device::gpu(0), ReadPath::kRestrict, Backend::kSimt, Fusion::kAll, 9},
                  0, 0);
    Weights(net.graph(), runner.memory(), runner.context()).initialize(0, {});
    NVMatrix& bias = runner.memory().parameters.back().values;
    constexpr std::uintptr_t kUnmapped = 4096;
    bias = NVMatrix::place(nvmatrix::bit_cast<void*>(kUnmapped), 1, bias.cols(), bias.dtype(), bias.device());
    runner.run(make_data(9), {.key = {.mode = Mode::kTrain}});
  };
  std::cerr << std::async(std::launch::async, [&] { return message_of<DeviceError>(train); }).get();
  std::exit(0);
}

TEST(FaultDeathTest, IsAnExceptionOnTheCallersThread) {
  NEEDS_GPU();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(train_with_a_wild_pointer("0"), testing::ExitedWithCode(0),
              "illegal memory access.*run again with CONVNET_DEBUG_SYNC=1");
}

TEST(FaultDeathTest, TheDebugSwitchNamesTheLayerAndTheKernel) {
  NEEDS_GPU();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(train_with_a_wild_pointer("1"), testing::ExitedWithCode(0),
              "^second.forward: an illegal memory access was encountered in the kernel .*cudaconv::");
}

}  // namespace
}  // namespace convnet
