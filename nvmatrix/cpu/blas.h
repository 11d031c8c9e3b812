// The CPU's BLAS, loaded on first use: the file that CONVNET_BLAS names, else the one suggested, else the system's.
#pragma once

#include <string>

#include "nvmatrix/gemm_problem.h"

namespace nvmatrix::cpu {

/// Names a BLAS to try before the system's. It has no effect once one is loaded.
void suggest_blas(const std::string& file);

/// The file of the BLAS in use.
std::string blas_file();

/// One product of float32 or float64 matrices, on the calling thread alone.
void gemm(const GemmProblem& problem);

}  // namespace nvmatrix::cpu
