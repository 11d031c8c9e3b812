#include "convnet/kernels/labels.h"

#include <atomic>
#include <span>

#include "nvmatrix/cpu/parallel.h"

namespace convnet {

bool are_labels(const NVMatrix& bytes, int classes, int ignored) {
  constexpr Index kBytesPerTask = Index{1} << 20;
  const auto skipped = static_cast<std::uint8_t>(ignored >= 0 && ignored <= UINT8_MAX ? ignored : 0);
  std::atomic<bool> are_all = true;
  nvmatrix::cpu::parallel_for(
      bytes.rows(), nvmatrix::ceil_div(kBytesPerTask, bytes.cols()), [&](Index begin, Index end) {
        std::uint8_t most = 0;
        for (Index row = begin; row < end; ++row) {
          for (const std::uint8_t value : std::span(bytes.data<std::uint8_t>() + row * bytes.stride(), bytes.cols())) {
            const auto counted = static_cast<std::uint8_t>(value & -static_cast<int>(value != skipped));
            most = counted > most ? counted : most;
          }
        }
        if (most >= classes) are_all = false;
      });
  return are_all;
}

}  // namespace convnet
