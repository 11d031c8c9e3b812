#include "convnet/data/gpu_image_decoder.h"

#include <utility>

#include "nvmatrix/gpu.h"
#include "nvmatrix/pinned.h"

namespace convnet {
namespace {

using nvmatrix::round_up;

constexpr Index kAlignment = 256;
constexpr Index kMostTogether = 256;
constexpr Index kTableBytes = kMostTogether * sizeof(BoxResize);
static_assert(kTableBytes % kAlignment == 0);

Index pitch_of(Extent size) { return round_up(Index{3} * size.x, 16); }
Index pixel_bytes(Extent size) { return round_up(size.y * pitch_of(size), kAlignment); }

}  // namespace

Index GpuImageDecoder::bytes_for(Extent size, ImageShape result) {
  return pixel_bytes(size) + round_up(Index{sizeof(std::uint32_t)} * size.y * result.width, kAlignment);
}

GpuImageDecoder::GpuImageDecoder(Device device, bool on_engines)
    : context_(device),
      jpeg_(make_nvjpeg_decoder(context_, on_engines)),
      pinned_table_(nvmatrix::allocate_pinned(device, kTableBytes)) {}

void GpuImageDecoder::run(std::span<Job> jobs, ImageShape result) {
  std::vector<Job*> taken;
  Index bytes = 0;
  for (Job& job : jobs) {
    if (!jpeg_->takes(job.file)) continue;
    if (bytes + bytes_for(job.size, result) > kMostBytes || std::ssize(taken) == kMostTogether) {
      run_fitting(std::exchange(taken, {}), result);
      bytes = 0;
    }
    taken.push_back(&job);
    bytes += bytes_for(job.size, result);
  }
  run_fitting(taken, result);
}

// Whether a file is refused must not depend on its company, so after a refusal each is tried alone.
void GpuImageDecoder::run_fitting(std::span<Job* const> jobs, ImageShape result) {
  if (jobs.empty() || run_together(jobs, result)) return;
  for (Job* const job : jobs) run_together({&job, 1}, result);
}

bool GpuImageDecoder::run_together(std::span<Job* const> jobs, ImageShape result) {
  Index bytes = kTableBytes;
  for (const Job* const job : jobs) bytes += bytes_for(job->size, result);
  auto* const table = static_cast<BoxResize*>(context_.scratch(bytes));
  auto* const resizes = static_cast<BoxResize*>(pinned_table_.get());
  auto* next = reinterpret_cast<std::uint8_t*>(table + kMostTogether);
  std::vector<JpegDecoder::Image> images;
  for (const Job* const job : jobs) {
    resizes[images.size()] = {next,
                              pitch_of(job->size),
                              job->size,
                              job->box,
                              reinterpret_cast<std::uint32_t*>(next + pixel_bytes(job->size)),
                              job->result};
    images.push_back({job->file, next, pitch_of(job->size)});
    next += bytes_for(job->size, result);
  }
  nvmatrix::gpu::copy_rows(context_, {resizes, 0}, {table, 0}, 1, std::ssize(jobs) * Index{sizeof(BoxResize)});
  const bool is_decoded = jpeg_->decode(images);
  if (is_decoded) resize_boxes(context_, table, std::ssize(jobs), result);
  context_.synchronize();
  for (Job* const job : jobs) job->is_done = is_decoded;
  return is_decoded;
}

}  // namespace convnet
