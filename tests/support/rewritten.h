// Runs one program of a net, after any rewriting, on random data and weights.
#pragma once

#include <functional>

#include "convnet/ops/op.h"
#include "tests/support/nets.h"

namespace support {

struct ProgramRun {
  convnet::Backend backend;
  DType storage;
  Index cases;
  const char* features = nullptr;  // a layer; otherwise it is a training step
};

/// The features, or else all parameters after the step. `rewrite` comes before fusion, and `finish` after it.
std::vector<double> after_running(const Sections& sections, const ProgramRun& run,
                                  const std::function<void(convnet::Program&)>& rewrite,
                                  const std::function<void(convnet::Program&)>& finish = {});

}  // namespace support
