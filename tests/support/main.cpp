#include <gtest/gtest.h>

#include <algorithm>
#include <string_view>

#include "tests/support/devices.h"
#include "tests/support/skip_counts.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const auto has_flag = [&](std::string_view flag) { return std::find(argv, argv + argc, flag) != argv + argc; };
  support::gpu_required() = has_flag("--require-gpu");
  support::samples_tiles() = has_flag("--sample-tiles");
  support::count_skips();
  return RUN_ALL_TESTS();
}
