// Decodes a pass through image files into a ring of windows on a device, ahead of the steps. Threads take a few images
// at a time. Each image has its row, its box and its decoder whichever thread takes it, so no bit depends on timing.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <thread>

#include "convnet/data/image_files.h"
#include "convnet/plan/placement.h"

namespace convnet {

class ImageStream {
 public:
  /// What it points at must last until stop() has returned.
  struct Pass {
    const ImageFiles* files = nullptr;
    std::span<const std::int32_t> order;  // the image for each place; empty for all, as they are
    CaseRange places;                     // that are left to take
    Index window_cases = 0;               // a whole number of minibatches
    Index batch_size = 0;
    std::optional<RandomBoxes> boxes;
    std::function<std::vector<CaseRange>(Index cases)> rows_read;  // of a window; if empty, all

    ImageShape shape() const;
  };

  explicit ImageStream(Device device) : device_(device) {}
  ImageStream(const ImageStream&) = delete;
  ImageStream& operator=(const ImageStream&) = delete;
  ~ImageStream() { stop(); }

  /// A whole number of minibatches.
  static Index window_cases(Device device, const ImageFiles& files, Index batch_size);

  void start(Pass pass);
  bool is_running() const { return pass_.files != nullptr; }

  /// The next window, with a row for each case. Steps that read an earlier one must have finished.
  NVMatrix next();

  /// Ends the threads, and drops what was decoded ahead. The memory and the decoders stay for the next pass.
  void stop();

 private:
  static constexpr Index kWindows = 3;

  struct Task {
    Index window;
    std::vector<Index> rows;
  };

  struct Window {
    Index tasks_left = 0;
    Index failed_row = 0;
    std::exception_ptr failure;  // of its first row that failed
  };

  class Worker;

  void choose_decoder_for(const ImageFiles& files);
  NVMatrix rows_of(Index window) const;
  void queue(Index window);
  std::optional<Task> take_task();
  void end_task(const Task& task);
  void fail(Index window, Index row, std::exception_ptr failure);

  Device device_;
  Pass pass_;
  NVMatrix ring_;
  Index next_window_ = 0;
  std::optional<Decoder> wanted_;
  std::shared_ptr<GpuDecoderPool> decoders_;
  bool uses_gpu_ = false;  // in this pass
  std::chrono::steady_clock::time_point began_;
  std::vector<std::thread> threads_;
  std::atomic<bool> is_stopping_ = false;

  std::mutex mutex_;  // for what follows
  std::condition_variable has_task_, has_window_;
  std::deque<Task> tasks_;
  std::array<Window, kWindows> windows_;
};

}  // namespace convnet
