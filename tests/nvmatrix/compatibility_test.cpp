#include "tests/support/grid.h"
#include "tests/support/made_up_gpus.h"

namespace nvmatrix {
namespace {

using namespace support;
using testing::IsSubstring;

std::string obstacle(const CudaStatus& build, int capability) {
  return gpu_obstacle(build, Device::gpu(1), gpu_of(capability));
}

TEST(Compatibility, MachineCodeRunsWithinItsFamilyAndPtxOnAllThatIsLater) {
  const auto runs_on = [](std::string_view architectures) {
    std::vector<int> capabilities = {50, 52, 61, 70, 75, 80, 86, 89, 90, 100, 120};
    std::erase_if(capabilities, [&](int capability) { return !obstacle(build_of(architectures), capability).empty(); });
    return capabilities;
  };
  EXPECT_EQ(runs_on("50"), (std::vector{50, 52}));
  EXPECT_EQ(runs_on("75"), (std::vector{75}));
  EXPECT_EQ(runs_on("80,100"), (std::vector{80, 86, 89, 100}));
  EXPECT_EQ(runs_on("86"), (std::vector{86, 89}));
  EXPECT_EQ(runs_on("86-ptx"), (std::vector{86, 89, 90, 100, 120}));
}

TEST(Compatibility, TheMessageHasTheGpuTheBuildAndTheCommand) {
  EXPECT_EQ(obstacle(build_of("75,80"), 90),
            "cuda:1 (Card 90) has capability 9.0, and this build has code only for 75,80. To add it, run this in the "
            "source folder: CONVNET_ARCHITECTURES=75,80,90 pip install --force-reinstall --no-deps .");
}

TEST(Compatibility, TheCommandIsOneThatTheToolkitCanCarryOut) {
  EXPECT_PRED_FORMAT2(IsSubstring, "CUDA 13.0 cannot compile for it. Put the nvcc of CUDA 12",
                      obstacle(build_of("75"), 52));
  EXPECT_PRED_FORMAT2(IsSubstring, "CONVNET_ARCHITECTURES=52 pip", obstacle(build_of("75"), 52));
  EXPECT_PRED_FORMAT2(IsSubstring, "CONVNET_ARCHITECTURES=75,52 pip", obstacle(build_of("75", 12), 52));
  EXPECT_PRED_FORMAT2(IsSubstring, "CONVNET_ARCHITECTURES=75,90-ptx pip", obstacle(build_of("75", 12), 120));
  EXPECT_PRED_FORMAT2(IsSubstring, "CONVNET_ARCHITECTURES=75,103 pip", obstacle(build_of("75"), 107));
  EXPECT_PRED_FORMAT2(IsSubstring, "No build runs below capability 5.0", obstacle(build_of("50", 12), 35));
}

TEST(Compatibility, NoDriverAnOldDriverAndNoGpuAreToldApart) {
  EXPECT_PRED_FORMAT2(IsSubstring, "no NVIDIA driver is installed", no_gpu_reason(0, 13000, "x"));
  EXPECT_EQ(no_gpu_reason(12040, 13010, "x"),
            "the NVIDIA driver supports CUDA 12.4, and this build needs 13.0; update the driver, or build again with "
            "CUDA 12");
  EXPECT_TRUE(no_gpu_reason(11080, 12060, "x").ends_with("needs 12.0; update the driver"));
  EXPECT_PRED_FORMAT2(IsSubstring, "the driver shows no GPU (none here)", no_gpu_reason(13000, 13010, "none here"));
}

TEST(Compatibility, AutoTakesTheFirstGpuThatWorksAndSaysWhy) {
  const auto choice = [](const std::vector<int>& capabilities) {
    CudaStatus build = build_of("80");
    build.gpus = static_cast<int>(capabilities.size());
    build.problem = capabilities.empty() ? "no driver" : "";
    return choose_device(build, [&](Device device) {
      if (capabilities.at(device.index()) == 0) throw DeviceError("it is busy");
      return gpu_of(capabilities.at(device.index()));
    });
  };
  EXPECT_EQ(choice({86, 61}).device, Device::gpu(0));
  EXPECT_EQ(choice({86, 61}).notice, "");
  EXPECT_EQ(choice({61, 0, 86}).device, Device::gpu(2));
  EXPECT_TRUE(choice({61, 0, 86}).notice.starts_with("using cuda:2: cuda:0 (Card 61) has capability 6.1"));
  EXPECT_TRUE(choice({61, 0, 86}).notice.ends_with("; cuda:1: it is busy"));
  EXPECT_EQ(choice({75}).device, Device::cpu());
  EXPECT_TRUE(choice({75}).notice.starts_with("using the CPU: cuda:0 (Card 75)"));
  EXPECT_EQ(choice({}).notice, "using the CPU: no driver");
}

}  // namespace
}  // namespace nvmatrix
