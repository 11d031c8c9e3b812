#include "convnet/data/image_files.h"

#include <fstream>

#include "convnet/data/gpu_decoder_pool.h"
#include "convnet/data/plain_jpeg.h"

namespace convnet {

DecoderChoice choose_decoder(Device device, Decoder wanted) {
  if (wanted == Decoder::kHost || (wanted == Decoder::kAuto && !device.is_gpu())) return {Decoder::kHost, "", nullptr};
  if (!device.is_gpu()) throw DeviceError("nvJPEG decodes only for a net on a GPU");
  std::string reason;
  for (const Decoder decoder : {Decoder::kHardware, Decoder::kHybrid}) {
    if (wanted != Decoder::kAuto && wanted != decoder) continue;
    try {
      return {decoder, reason, GpuDecoderPool::of(device, decoder == Decoder::kHardware)};
    } catch (const OutOfMemoryError&) {
      throw;  // or the bits would depend on what else the GPU holds
    } catch (const DeviceError& error) {
      if (wanted == decoder) throw;
      reason = error.what();
    }
  }
  return {Decoder::kHost, reason, nullptr};
}

bool ImageFiles::append_jpeg(Index image, Index most, std::string& bytes) const {
  std::ifstream file(paths[members.empty() ? image : members[image].path], std::ios::binary | std::ios::ate);
  const Member member = members.empty() ? Member{image, 0, file.tellg()} : members[image];
  const Index start = std::ssize(bytes), signature = std::ssize(kJpegSignature);
  if (member.bytes < signature || member.bytes > most) return false;
  bytes.resize(start + member.bytes);
  if (file.seekg(member.offset).read(&bytes[start], signature) &&
      std::string_view(bytes).substr(start).starts_with(kJpegSignature) &&
      file.read(&bytes[start + signature], member.bytes - signature)) {
    return true;
  }
  bytes.resize(start);
  return false;
}

}  // namespace convnet
