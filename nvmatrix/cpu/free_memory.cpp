#include "nvmatrix/cpu/free_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>

namespace nvmatrix::cpu {
namespace {

// From a line such as "MemAvailable:  1024 kB".
std::optional<Index> bytes_listed(const char* file, std::string_view key) {
  std::ifstream words(file);
  Index kibibytes = 0;
  for (std::string word; words >> word;) {
    if (word == key && words >> kibibytes) return kibibytes << 10;
  }
  return std::nullopt;
}

}  // namespace

Index free_bytes() {
  Index free = bytes_listed("/proc/meminfo", "MemAvailable:").value_or(std::numeric_limits<Index>::max() / 2);
  // The group's use is not subtracted, since most of it can be cache that is given up on demand.
  if (Index limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) free = std::min(free, limit);
  free += bytes_listed("/proc/meminfo", "SwapFree:").value_or(0);
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    free =
        std::min(free, static_cast<Index>(limit.rlim_cur) - bytes_listed("/proc/self/status", "VmSize:").value_or(0));
  return std::max<Index>(free, 0);
}

}  // namespace nvmatrix::cpu
