#include "cudaconv/simt/passes.h"

namespace cudaconv {

const ConvBackend* simt_backend() {
  static constexpr ConvBackend kBackend{simt::forward, simt::input_grad, simt::weight_grad};
  return &kBackend;
}

}  // namespace cudaconv
