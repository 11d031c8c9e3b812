#include "cudaconv/sm90/passes.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

using nvmatrix::kernel::aligned;

template <auto kPass, class... Rest>
void with_aligned_inputs(const ConvCall& call, const NVMatrix& first, const NVMatrix& second, Rest... rest) {
  kPass(call, aligned(call.context, first), aligned(call.context, second), rest...);
}

}  // namespace

const ConvBackend* sm90_backend() {
  static constexpr ConvBackend kBackend{with_aligned_inputs<sm90::forward, const NVMatrix*, const Output&>,
                                        with_aligned_inputs<sm90::input_grad, const Output&>,
                                        with_aligned_inputs<sm90::weight_grad, const NVMatrix&, bool>};
  return &kBackend;
}

}  // namespace cudaconv
