// The sm80 back end: cp.async and mma.sync, in bfloat16, for any shape.
#include "cudaconv/gpu/tiled_backend.cuh"
#include "cudaconv/sm80/engine.cuh"

namespace cudaconv {
namespace {

// Tile 0 is square, and reads the least for its work. Tile 1 has half the rows, for when the square would be half
// empty.
struct ByRows {
  template <class Body>
  static void with_engine(const ConvCall& call, int rows, const NVMatrix& first, const NVMatrix& second,
                          const Body& body) {
    const int tile = call.tile.value_or(ceil_div(rows, 64) % 2 == 1 && rows < 256 ? 1 : 0);
    if (tile != 0 && tile != 1) throw OperandError("no sm80 tile ", tile, "; they are 0 and 1");
    const NVMatrix a = aligned(call.context, first);
    const NVMatrix b = aligned(call.context, second);
    if (tile == 0) return body.template operator()<sm80::Engine<128, 128>>(RestrictReader(a), RestrictReader(b));
    body.template operator()<sm80::Engine<64, 256>>(RestrictReader(a), RestrictReader(b));
  }
};

}  // namespace

const ConvBackend* sm80_backend() { return tiled::Passes<ByRows>::backend(); }

}  // namespace cudaconv
