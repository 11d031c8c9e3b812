// Two layouts in which images of fewer than eight cases leave no lane of a pack empty. For a planner; not part of the
// public interface. All images are whole matrices or runs of their rows.
#pragma once

#include "cudaconv/fused_conv.h"

namespace cudaconv {

// Strips. Each image is cut into horizontal strips, and strip s of case n is case s * cases + n. Whatever does not look
// at the rows above or below works on strips as it does on images.

/// `image` is the whole one, and the columns of the two matrices give the number of strips.
void fold_strips(Context& context, const ImageShape& image, const NVMatrix& images, const NVMatrix& strips);
void unfold_strips(Context& context, const ImageShape& image, const NVMatrix& strips, const NVMatrix& images);

/// Strips with the rows that their windows also read: those of their neighbours, and zeros outside the image.
struct Halo {
  ImageShape strip;
  int cases;   // of whole images
  int above;   // rows before the strip's first
  int height;  // of the result

  constexpr ImageShape result() const { return {strip.channels, height, strip.width}; }
  constexpr bool operator==(const Halo&) const = default;
};

void add_halo(Context& context, const Halo& halo, const NVMatrix& strips, const NVMatrix& result);

// Channel packs, for bfloat16. Channel 8 p + i of case n is channel p of case 8 n + i, and channels past the last are
// zeros. Whatever treats all channels alike works on them as it does on images.

inline constexpr int kPackedChannels = 8;

constexpr ImageShape in_channel_packs(const ImageShape& image) {
  return {nvmatrix::ceil_div(image.channels, kPackedChannels), image.height, image.width};
}

void pack_channels(Context& context, const ImageShape& image, const NVMatrix& images, const NVMatrix& packs);
void unpack_channels(Context& context, const ImageShape& image, const NVMatrix& packs, const NVMatrix& images);

/// `backward` asks for the input gradient, which is how a transposed convolution runs forward.
bool can_convolve_channel_packs(const ConvShape& shape, bool backward, Index cases);

/// As fused_conv_forward() or fused_conv_input_grad(), on a tensor-core back end. The epilogue has no sums, signs or
/// neuron's inputs, and its neuron may be any that fits_in_prologues().
void convolve_channel_packs(Context& context, const ConvShape& shape, bool backward, const NVMatrix& packs,
                            const NVMatrix& weights, const NVMatrix* bias, const Output& result,
                            const LongEpilogue& epilogue, const ConvOptions& options = {});

/// Such an epilogue by itself.
void finish_channel_packs(Context& context, const ImageShape& image, const NVMatrix& packs, const NVMatrix* bias,
                          const Output& result, const LongEpilogue& epilogue, const ConvOptions& options = {});

}  // namespace cudaconv
