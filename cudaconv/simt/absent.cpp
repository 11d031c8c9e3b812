// Stands in for the simt back end in a build that leaves it out.
#include "cudaconv/conv_backend.h"

namespace cudaconv {

const ConvBackend* simt_backend() { return nullptr; }

}  // namespace cudaconv
