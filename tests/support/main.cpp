#include <gtest/gtest.h>

#include <algorithm>
#include <string_view>

#include "tests/support/devices.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  support::gpu_required() = std::find(argv, argv + argc, std::string_view("--require-gpu")) != argv + argc;
  return RUN_ALL_TESTS();
}
