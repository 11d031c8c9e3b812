#include "convnet/run_options.h"

#include "tests/support/grid.h"
#include "tests/support/made_up_gpus.h"

namespace convnet {
namespace {

using namespace support;
using testing::IsSubstring;

const nvmatrix::CudaStatus kEverything = build_of("50,60,70,75,80,90,90-ptx", 12);

TEST(Engines, EachGpuGetsItsOwnPrecisionAndBackEnd) {
  using enum Backend;
  const std::vector<std::pair<int, Backend>> table = {
      {50, kSimt}, {52, kSimt}, {60, kSimt}, {61, kSimt},  {70, kSimt},  {75, kSimt},  {80, kSm80}, {86, kSm80},
      {87, kSm80}, {89, kSm80}, {90, kSm90}, {100, kSm80}, {103, kSm80}, {110, kSm80}, {120, kSm80}};
  for (const auto& [capability, backend] : table) {
    SCOPED_TRACE(capability);
    for (const char* precision : {"auto", "bf16"}) {
      const Engine engine = choose_engine({.precision = precision}, gpu_of(capability), kEverything);
      EXPECT_EQ(engine.backend, backend);
      EXPECT_EQ(engine.storage, backend == kSimt ? DType::kFloat32 : DType::kBFloat16);
      EXPECT_EQ(engine.notice.empty(), backend != kSimt);
    }
    const Engine exact = choose_engine({.precision = "fp32"}, gpu_of(capability), kEverything);
    EXPECT_EQ(exact.backend, kSimt);
    EXPECT_EQ(exact.notice, "");
  }
  EXPECT_EQ(choose_engine({}, gpu_of(61), kEverything).notice,
            "using fp32: Card 61 has capability 6.1, and bf16 needs 8.0");
}

TEST(Engines, ANarrowBuildFallsBackAndSaysHowToDoBetter) {
  const Engine old_ptx = choose_engine({}, gpu_of(86), build_of("75-ptx,90"));
  EXPECT_EQ(old_ptx.backend, Backend::kSimt);
  EXPECT_PRED_FORMAT2(IsSubstring, "no sm80 code for Card 86", old_ptx.notice);
  EXPECT_PRED_FORMAT2(IsSubstring, "CONVNET_ARCHITECTURES=75-ptx,90,86 ", old_ptx.notice);
  const Engine own_ptx = choose_engine({}, gpu_of(90), build_of("90-ptx"));
  EXPECT_EQ(own_ptx.backend, Backend::kSm80);
  EXPECT_PRED_FORMAT2(IsSubstring, "CONVNET_ARCHITECTURES=90-ptx,90 ", own_ptx.notice);
}

TEST(Engines, AForcedBackEndIsRefusedWithTheReason) {
  const auto force = [](Backend backend, int capability, const nvmatrix::CudaStatus& build) {
    choose_engine({.backend = backend}, gpu_of(capability), build);
  };
  EXPECT_ERROR(DeviceError, force(Backend::kSm80, 75, kEverything), "on Card 75: it needs a GPU of capability 8.0");
  EXPECT_ERROR(DeviceError, force(Backend::kSm90, 100, kEverything), "it needs a GPU of capability 9.0");
  EXPECT_ERROR(DeviceError, force(Backend::kSm90, 90, build_of("80-ptx")), "the build left out");
  EXPECT_EQ(choose_engine({.backend = Backend::kSimt}, gpu_of(90), kEverything).notice, "");
}

}  // namespace
}  // namespace convnet
