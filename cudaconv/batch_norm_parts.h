// Each direction of batch_norm.h as three kernels, which together give the same bits. Not part of the public interface.
// `sums` has a row for each channel, and in it a pair of sums for each part of that channel. With `strips`, the
// image is one strip.
#pragma once

#include "cudaconv/batch_norm.h"
#include "cudaconv/normalising.h"
#include "cudaconv/strip_layout.h"

namespace cudaconv {

/// Of x - shift and of its square, in one part. `shifts`, a row or a column, gets each channel's first value, so that a
/// large mean does not cancel the variance.
void batch_norm_sums(Context& context, const ImageShape& image, const NVMatrix& x, const NVMatrix& sums,
                     const NVMatrix& shifts, StripLayout strips = {});

/// Writes the moments, and moves the stored statistics. `sums` is null for Statistics::kStored, and `shifts` if they
/// are all 0.
void batch_norm_finish(Context& context, const BatchNorm& norm, Index cases, const NVMatrix* sums,
                       const NVMatrix* shifts, const NVMatrix& means, const NVMatrix& variances,
                       const NVMatrix& moments);

/// It reads the record's moments. If the residual has a batch norm of its own still to come, `of_residual` is that one,
/// with no neuron. The images must then be bfloat16, and the neuron must only clamp.
void batch_norm_apply(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix* residual,
                      const NVMatrix& y, const BatchNormRecord& record, const Normalising* of_residual = nullptr,
                      StripLayout strips = {});

/// Those of batch_norm.h, with the same additions.
void batch_norm_forward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& means,
                        const NVMatrix& variances, const NVMatrix* residual, const NVMatrix& y,
                        const BatchNormRecord& record, const Normalising* of_residual, StripLayout strips = {});
void batch_norm_backward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                         const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads,
                         StripLayout strips);

/// Of the gradient before the neuron, and of that times x - mean, in one part.
void batch_norm_grad_sums(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                          const BatchNormRecord& record, const NVMatrix& dy, const NVMatrix& sums,
                          StripLayout strips = {});

/// Writes the parameters' gradients, and two rows of `corrections`: dx = gain * (dy - first - (x - mean) * second).
void batch_norm_grad_finish(Context& context, const BatchNorm& norm, Index cases, const NVMatrix& sums,
                            const NVMatrix& moments, const BatchNormGrads& grads, const NVMatrix& corrections);

/// Writes the images' gradients.
void batch_norm_grad_apply(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                           const BatchNormRecord& record, const NVMatrix& dy, const NVMatrix& corrections,
                           const BatchNormGrads& grads, StripLayout strips = {});

}  // namespace cudaconv
