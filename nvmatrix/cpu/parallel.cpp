#include "nvmatrix/cpu/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <exception>

namespace nvmatrix::cpu {
namespace {

// A forked child has none of its parent's threads, and OpenMP would wait for them for ever.
bool has_threads() {
  static bool is_forked = false;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  return !is_forked;
}

}  // namespace

void parallel_for(Index count, Index grain, const std::function<void(Index, Index)>& body) {
  if (count <= grain) {
    if (count > 0) body(0, count);
    return;
  }
  if (!has_threads()) {
    for (Index begin = 0; begin < count; begin += grain) body(begin, std::min(begin + grain, count));
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic)
  for (Index begin = 0; begin < count; begin += grain) {
    try {
      body(begin, std::min(begin + grain, count));
    } catch (...) {
#pragma omp critical(nvmatrix_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

int thread_count() {
  if (!has_threads()) return 1;
  int count = 0;
#pragma omp parallel reduction(+ : count)
  count += 1;
  return count;
}

}  // namespace nvmatrix::cpu
