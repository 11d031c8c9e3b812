#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "convnet/comm/backends.h"
#include "convnet/comm/process_group.h"
#include "tests/mock_cuda/mock.h"

namespace convnet {
namespace {

// The second of two ranks never answers.
class StuckNccl : public testing::Test {
 protected:
  void SetUp() override {
    setenv("CONVNET_NCCL_LIBRARY", "", 1);  // this program
    try {
      nccl_file();
      nvmatrix::gpu_info(Device::gpu(0));
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void TearDown() override {
    mock::nccl().is_stuck = false;
    mock::nccl().aborts = 0;
  }

  static std::shared_ptr<ProcessGroup> start() { return start_of(2); }

  static std::shared_ptr<ProcessGroup> start_of(int ranks) {
    const auto waiting = std::make_shared<Ranks>();
    const RendezvousStore store{[](const std::string& bytes) { return bytes; }, [=] { *waiting = {0}; },
                                [=] { return *waiting; }};
    return ProcessGroup::from_store(Device::gpu(0), 0, ranks, store, 0.1);
  }

  static void expect_one_abort(const std::function<void()>& action, const std::string& message) {
    mock::nccl().is_stuck = true;
    try {
      action();
      ADD_FAILURE() << "nothing was thrown";
    } catch (const RankError& error) {
      EXPECT_NE(std::string(error.what()).find(message), std::string::npos) << error.what();
    }
    for (int wait = 0; wait < 1000 && mock::nccl().aborts == 0; ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_EQ(mock::nccl().aborts, 1);
    EXPECT_EQ(mock::nccl().calls_after_abort, 0);
  }
};

TEST_F(StuckNccl, IsAbortedAtTheStart) {
  expect_one_abort(start, "not all ranks have answered for 0.1 s (CONVNET_TIMEOUT) while starting NCCL");
}

TEST_F(StuckNccl, EndsOneSplitBeforeTheNext) {
  const std::shared_ptr<ProcessGroup> group = start_of(4);
  EXPECT_NO_THROW(group->add_group({1, 2}));
  EXPECT_NO_THROW(group->add_group({2, 3}));
}

TEST_F(StuckNccl, IsAbortedInASumAndNotCalledAgain) {
  const std::shared_ptr<ProcessGroup> group = start();
  expect_one_abort([&] { group->sum({1.}); }, "rank 1 has not answered");
}

}  // namespace
}  // namespace convnet
