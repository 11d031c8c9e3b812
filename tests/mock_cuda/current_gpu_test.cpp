#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "convnet/comm/backends.h"
#include "convnet/predictor.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "tests/mock_cuda/mock.h"
#include "tests/support/nets.h"

namespace convnet {
namespace {

const support::Sections kNet = {"conv type=conv inputs=images filters=16 filterSize=3 padding=1",
                                "norm type=batchnorm inputs=conv neuron=relu",
                                "deep type=conv inputs=norm filters=64 filterSize=3",
                                "fc type=fc outputs=4 inputs=deep",
                                "probs type=softmax inputs=fc",
                                "cost type=cost.logreg inputs=labels,probs"};

// The program around us has the first GPU, or none yet, and we use the second.
class CurrentGpu : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    for (const char* library : {"CONVNET_CUBLAS", "CONVNET_NCCL_LIBRARY"}) setenv(library, "", 1);  // this program
    const auto& compiled = nvmatrix::cuda_status().architectures;
    if (std::ranges::count(compiled, 90, &nvmatrix::Architecture::capability) == 0)
      GTEST_SKIP() << "the mock GPUs have capability 9.0";
    mock::current_gpu() = GetParam();
    mock::take_calls();
  }

  static void expect_only_the_second_was_used(const std::vector<std::string>& among_the_calls) {
    EXPECT_EQ(mock::current_gpu(), GetParam());
    auto calls = mock::take_calls();
    for (const std::string& name : among_the_calls) EXPECT_TRUE(calls[1].contains(name)) << name;
    calls.erase(1);
    EXPECT_EQ(calls, decltype(calls){});
  }

  Device second_ = Device::gpu(1);
};
INSTANTIATE_TEST_SUITE_P(Before, CurrentGpu, testing::Values(0, mock::kNoGpu));

TEST_P(CurrentGpu, IsLeftByMatrices) {
  {
    Context context(second_);
    const NVMatrix matrix(32, 64, DType::kFloat32, second_);
    nvmatrix::fill(context, matrix, 1);
    matrix.texture();
    nvmatrix::to_vector<float>(context, matrix);
    nvmatrix::free_memory_bytes(second_);
    expect_only_the_second_was_used({"cudaLaunchKernelExC", "cudaCreateTextureObject", "cudaMemGetInfo"});
  }
  expect_only_the_second_was_used({"cudaFree", "cudaDestroyTextureObject", "cudaStreamDestroy"});
}

TEST_P(CurrentGpu, IsLeftByANetAndItsPredictor) {
  {
    Net net = support::make_net(kNet, {.device = second_});
    const Dataset data = support::make_data(40);
    net.train(data);
    net.evaluate(data);
    expect_only_the_second_was_used({"cudaGraphLaunch", "cublasGemmEx", "a function of the driver"});
    Predictor(net.snapshot(), {{.device = second_}}).predict(data.input(0), NVMatrix(40, 4));
    expect_only_the_second_was_used({"cudaGraphLaunch", "cudaEventRecord"});
  }
  expect_only_the_second_was_used({"cudaGraphExecDestroy", "cublasDestroy_v2"});
}

TEST_P(CurrentGpu, IsLeftByARank) {
  try {
    nccl_file();
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  const RendezvousStore store{[](const std::string& bytes) { return bytes; }, [] {}, [] { return Ranks(); }};
  support::make_net(kNet, {.device = second_, .team = ProcessGroup::from_store(second_, 0, 1, store)})
      .train(support::make_data(40));
  expect_only_the_second_was_used({"ncclCommInitRankConfig", "ncclAllReduce"});
}

}  // namespace
}  // namespace convnet
