// Stands in for the sm80 back end in a build that leaves it out.
#include "cudaconv/conv_backend.h"

namespace cudaconv {

const ConvBackend* sm80_backend() { return nullptr; }

}  // namespace cudaconv
