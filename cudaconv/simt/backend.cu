// The simt back end: any GPU, any shape, float32 or bfloat16, through textures or restrict pointers.
#include "cudaconv/gpu/tiled_backend.cuh"
#include "cudaconv/simt/engine.cuh"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

struct ByTypeAndReader {
  template <class Body>
  static void with_engine(const ConvCall& call, int /*rows*/, const NVMatrix& first, const NVMatrix& second,
                          const Body& body) {
    with_float_type(first.dtype(), [&]<class T>() {
      if constexpr (!std::is_same_v<T, double>) {
        with_readers(
            call.context,
            [&]<class Reader>(Reader a, Reader b) { body.template operator()<simt::Engine<T, Reader>>(a, b); }, first,
            second);
      }
    });
  }
};

}  // namespace

const ConvBackend* simt_backend() { return tiled::Passes<ByTypeAndReader>::backend(); }

}  // namespace cudaconv
