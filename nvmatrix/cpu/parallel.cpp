#include "nvmatrix/cpu/parallel.h"

#include <algorithm>
#include <exception>

namespace nvmatrix::cpu {

void parallel_for(Index count, Index grain, const std::function<void(Index, Index)>& body) {
  if (count <= grain) {
    if (count > 0) body(0, count);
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
  int count = 0;
#pragma omp parallel reduction(+ : count)
  count += 1;
  return count;
}

}  // namespace nvmatrix::cpu
