// A net in a narrow type against the same net in float64, with no more room than that type's rounding needs.
#pragma once

#include "tests/support/nets.h"

namespace support {

/// Compares the objective and every gradient. `changed` replaces the narrow net's sections.
///
/// A value that rounding moves across the kink of a ReLU or a maximum changes a gradient by far more than a rounding.
/// So the images, and the parameters of the convolutions on them, are made so coarse that bfloat16 holds those layers'
/// outputs exactly. A net may have its kinks only there.
testing::AssertionResult agrees_within_rounding(const Sections& sections, const convnet::RunOptions& options,
                                                const std::optional<Sections>& changed = std::nullopt);

}  // namespace support
