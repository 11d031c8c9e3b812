// Stands in for nvJPEG in a build that leaves it out.
#include "convnet/data/nvjpeg.h"

namespace convnet {

void suggest_nvjpeg(const std::filesystem::path& /*folder*/) {}

std::string nvjpeg_file() {
  throw DeviceError("this build has no nvJPEG support; run 'pip install nvidia-nvjpeg', and build again with nvcc");
}

std::unique_ptr<JpegDecoder> make_nvjpeg_decoder(Context& /*context*/, bool /*on_engines*/) {
  nvjpeg_file();
  return nullptr;
}

}  // namespace convnet
