// One row of a profile.
#pragma once

#include <string>

namespace convnet {

struct OpTime {
  std::string label;
  double seconds;
};

}  // namespace convnet
