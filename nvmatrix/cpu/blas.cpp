#include "nvmatrix/cpu/blas.h"

#include <cstdlib>

#include "nvmatrix/shared_library.h"

namespace nvmatrix::cpu {
namespace {

// The CBLAS standard's enumerators.
constexpr int kRowMajor = 101;
constexpr int kPlain = 111;
constexpr int kTransposed = 112;

template <class T>
using Gemm = void (*)(int, int, int, int, int, int, T, const void*, int, const void*, int, T, void*, int);

std::string& suggestion() {
  static std::string file;
  return file;
}

std::vector<std::string> candidates() {
  if (const char* chosen = std::getenv("CONVNET_BLAS")) return {chosen};
  std::vector<std::string> files = {"libopenblas.so.0", "libcblas.so.3", "libblas.so.3"};
  if (!suggestion().empty()) files.insert(files.begin(), suggestion());
  return files;
}

struct Blas {
  SharedLibrary library{"a BLAS", candidates(), "install OpenBLAS, or name a CBLAS library in CONVNET_BLAS"};
  // The OpenBLAS that pip installs puts this before each name.
  std::string prefix = library.find<Gemm<float>>("scipy_cblas_sgemm") != nullptr ? "scipy_" : "";
  Gemm<float> sgemm = library.get<Gemm<float>>(prefix + "cblas_sgemm");
  Gemm<double> dgemm = library.get<Gemm<double>>(prefix + "cblas_dgemm");

  // We divide the work ourselves, in pieces that do not depend on the number of threads.
  Blas() {
    if (const auto set_threads = library.find<void (*)(int)>(prefix + "openblas_set_num_threads")) set_threads(1);
  }
};

const Blas& blas() {
  static const Blas functions;
  return functions;
}

template <class T>
void call(Gemm<T> function, const GemmProblem& p) {
  function(kRowMajor, p.a.transposed ? kTransposed : kPlain, p.b.transposed ? kTransposed : kPlain, p.m, p.n, p.k,
           static_cast<T>(p.alpha), p.a.data, p.a.stride, p.b.data, p.b.stride, static_cast<T>(p.beta), p.c,
           p.c_stride);
}

}  // namespace

void suggest_blas(const std::string& file) { suggestion() = file; }

std::string blas_file() { return blas().library.file(); }

void gemm(const GemmProblem& problem) {
  if (problem.input_type == DType::kFloat64) {
    call(blas().dgemm, problem);
  } else {
    call(blas().sgemm, problem);
  }
}

}  // namespace nvmatrix::cpu
