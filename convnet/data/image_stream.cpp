#include "convnet/data/image_stream.h"

#include <algorithm>

#include "convnet/data/gpu_decoder_pool.h"
#include "convnet/data/plain_jpeg.h"
#include "nvmatrix/copy.h"

namespace convnet {
namespace {

using Seconds = std::chrono::duration<double>;
using std::chrono::steady_clock;

// The host waits for the steps at the end of each window, and the steps wait for the whole of a pass's first.
constexpr Index kGpuWindowBytes = Index{192} << 20;
constexpr Index kCpuWindowBytes = Index{16} << 20;
constexpr Index kMostWindowCases = 2048;

constexpr Index kImagesForGpu = 28;  // in a task: four rounds of an H100's seven engines
constexpr Index kImagesForHost = 4;
constexpr Index kMostFileBytes = Index{16} << 20;  // a thread holds under twice this

}  // namespace

class ImageStream::Worker {
 public:
  explicit Worker(ImageStream& stream) : stream_(stream), pass_(stream.pass_), files_(*pass_.files) {}

  void serve() {
    while (const std::optional<Task> task = stream_.take_task()) {
      try {
        run(*task);
      } catch (...) {
        stream_.fail(task->window, failing_row_, std::current_exception());
      }
      stream_.end_task(*task);
      if (stream_.uses_gpu_ && !stream_.is_stopping_) stream_.decoders_->grow_if_short();
    }
  }

 private:
  struct Held {
    Index row;
    std::size_t offset;
    std::size_t bytes;
    Extent size;
  };

  Index image_at(Index row) const {
    const Index place = pass_.places.first + first_ + row;
    return pass_.order.empty() ? place : pass_.order[place];
  }

  std::optional<RandomBox> box_at(Index row) const {
    return pass_.boxes ? std::optional(pass_.boxes->at(first_ + row, pass_.batch_size)) : std::nullopt;
  }

  ImageBox box_in(Extent size, Index row) const {
    if (const std::optional<RandomBox> box = box_at(row)) return box->in(size);
    if (files_.fit == Fit::kStretch) return {0, 0, static_cast<float>(size.x), static_cast<float>(size.y)};
    return centre_box(size, {files_.shape.height, files_.shape.width});
  }

  void run(const Task& task) {
    rows_ = stream_.rows_of(task.window);
    first_ = task.window * pass_.window_cases;
    failing_row_ = task.rows.front();
    for_host_.clear();
    drop_held();
    for (const Index row : task.rows) {
      if (stream_.is_stopping_) return;
      if (!stream_.uses_gpu_ || !hold(row)) for_host_.push_back(row);
    }
    decode_held();
    std::ranges::sort(for_host_);
    for (const Index row : for_host_) {
      if (stream_.is_stopping_) return;
      decode_on_host(failing_row_ = row);
    }
  }

  // Whether the image is one for the GPU.
  bool hold(Index row) {
    if (std::ssize(bytes_) > kMostFileBytes) decode_held();
    const std::size_t offset = bytes_.size();
    if (!files_.append_jpeg(image_at(row), kMostFileBytes, bytes_)) return false;
    const std::optional<PlainJpeg> jpeg = as_plain_jpeg(std::string_view(bytes_).substr(offset));
    if (!jpeg || GpuImageDecoder::bytes_for(jpeg->size, pass_.shape()) > GpuImageDecoder::kMostBytes ||
        !has_whole_scan(image_at(row), *jpeg)) {
      bytes_.resize(offset);
      return false;
    }
    held_.push_back({row, offset, jpeg->bytes, jpeg->size});
    return true;
  }

  bool has_whole_scan(Index image, const PlainJpeg& jpeg) const {
    if (files_.found_whole.empty()) return is_whole(jpeg.scan);
    if (!files_.found_whole[image]) files_.found_whole[image] = is_whole(jpeg.scan);
    return files_.found_whole[image];
  }

  void drop_held() {
    held_.clear();
    bytes_.clear();
  }

  void decode_held() {
    std::vector<GpuImageDecoder::Job> jobs;
    jobs.reserve(held_.size());
    for (const auto& [row, offset, bytes, size] : held_) {
      jobs.push_back({std::string_view(bytes_).substr(offset, bytes), size, box_in(size, row),
                      rows_.data<std::uint8_t>() + row * rows_.stride()});
    }
    if (!jobs.empty()) stream_.decoders_->run(jobs, pass_.shape());
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (!jobs[i].is_done) for_host_.push_back(held_[i].row);
    }
    files_.tally.on_gpu += std::ranges::count(jobs, true, &GpuImageDecoder::Job::is_done);
    drop_held();
  }

  void decode_on_host(Index row) {
    if (!upload_) {
      upload_.emplace(stream_.device_);
      decoded_ = NVMatrix::dense(1, rows_.cols(), rows_.dtype());
    }
    files_.decode_on_host(image_at(row), box_at(row), decoded_);
    nvmatrix::copy(*upload_, decoded_, rows_.slice_rows(row, row + 1));
    ++files_.tally.on_host;
  }

  ImageStream& stream_;
  const Pass& pass_;
  const ImageFiles& files_;
  NVMatrix rows_;
  Index first_ = 0;  // of the window, among the places that the pass takes
  Index failing_row_ = 0;
  std::string bytes_;
  std::vector<Held> held_;
  std::vector<Index> for_host_;
  std::optional<Context> upload_;
  NVMatrix decoded_;
};

ImageShape ImageStream::Pass::shape() const {
  return boxes ? ImageShape{files->shape.channels, boxes->target.y, boxes->target.x} : files->shape;
}

Index ImageStream::window_cases(Device device, const ImageFiles& files, Index batch_size) {
  const Index bytes = device.is_gpu() ? kGpuWindowBytes : kCpuWindowBytes;
  const Index cases = std::min(bytes / (files.shape.size() * size_of(files.dtype)), kMostWindowCases);
  return std::max<Index>(1, cases / batch_size) * batch_size;
}

void ImageStream::choose_decoder_for(const ImageFiles& files) {
  if (files.suits_gpu() && wanted_ != files.decoder) {
    decoders_ = choose_decoder(device_, files.decoder).pool;
    wanted_ = files.decoder;
  }
  uses_gpu_ = decoders_ && files.suits_gpu();
}

// Memory is taken and freed on the caller's thread and between steps, since that can wait for the whole device.
void ImageStream::start(Pass pass) {
  stop();
  const ImageFiles& files = *pass.files;
  choose_decoder_for(files);
  const Index rows = std::min(kWindows * pass.window_cases, pass.places.count);
  const Index bytes = rows * std::max(files.shape.size(), pass.shape().size()) * size_of(files.dtype);
  if (ring_.size() < bytes) {
    ring_ = {};
    ring_ = NVMatrix(1, bytes, DType::kUInt8, device_);
  }
  pass_ = std::move(pass);
  next_window_ = 0;
  began_ = steady_clock::now();
  for (Index window = 0; window < kWindows - 1; ++window) queue(window);
  for (int i = 0; i < std::max(files.threads, 1); ++i) threads_.emplace_back([this] { Worker(*this).serve(); });
}

void ImageStream::stop() {
  if (!is_running()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  has_task_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  tasks_.clear();
  windows_ = {};
  is_stopping_ = false;
  pass_.files->tally.seconds += Seconds(steady_clock::now() - began_).count();
  pass_ = {};
}

NVMatrix ImageStream::rows_of(Index window) const {
  const Index values = pass_.shape().size();
  const Index rows = std::clamp<Index>(pass_.places.count - window * pass_.window_cases, 0, pass_.window_cases);
  if (rows == 0) return {};
  const Index offset = window % kWindows * pass_.window_cases * values * size_of(pass_.files->dtype);
  return NVMatrix::wrap(ring_.data<std::uint8_t>() + offset, rows, values, values, pass_.files->dtype, device_);
}

void ImageStream::queue(Index window) {
  const Index cases = rows_of(window).rows();
  const Index most = uses_gpu_ ? kImagesForGpu : kImagesForHost;
  std::vector<Task> tasks;
  for (const CaseRange range : pass_.rows_read ? pass_.rows_read(cases) : std::vector<CaseRange>{{0, cases}}) {
    for (Index row = range.first; row < range.first + range.count; ++row) {
      if (tasks.empty() || std::ssize(tasks.back().rows) == most) tasks.push_back({window, {}});
      tasks.back().rows.push_back(row);
    }
  }
  const std::scoped_lock lock(mutex_);
  windows_[window % kWindows] = {std::ssize(tasks), 0, nullptr};
  std::ranges::move(tasks, std::back_inserter(tasks_));
  has_task_.notify_all();
}

NVMatrix ImageStream::next() {
  constexpr std::chrono::milliseconds kPollPeriod(100);
  const steady_clock::time_point began = steady_clock::now();
  queue(next_window_ + kWindows - 1);
  const Window& window = windows_[next_window_ % kWindows];
  const auto is_ready = [&] {
    std::unique_lock lock(mutex_);
    return has_window_.wait_for(lock, kPollPeriod, [&] { return window.tasks_left == 0; });
  };
  while (!is_ready()) {
    if (pass_.files->while_waiting) pass_.files->while_waiting();
  }
  pass_.files->tally.seconds_waited += Seconds(steady_clock::now() - began).count();
  if (window.failure) std::rethrow_exception(window.failure);
  return rows_of(next_window_++);
}

std::optional<ImageStream::Task> ImageStream::take_task() {
  std::unique_lock lock(mutex_);
  has_task_.wait(lock, [&] { return is_stopping_ || !tasks_.empty(); });
  if (is_stopping_) return std::nullopt;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void ImageStream::end_task(const Task& task) {
  const std::scoped_lock lock(mutex_);
  if (--windows_[task.window % kWindows].tasks_left == 0) has_window_.notify_one();
}

void ImageStream::fail(Index window, Index row, std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  Window& failed = windows_[window % kWindows];
  if (failed.failure && failed.failed_row <= row) return;
  failed.failed_row = row;
  std::swap(failed.failure, failure);  // an exception of Python's must not be freed under the lock
}

}  // namespace convnet
