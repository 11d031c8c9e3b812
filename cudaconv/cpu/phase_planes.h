// One channel of a convolution's input, laid out so that each tap reads one run of values for the whole output.
//
// A stride splits the image into phases: the pixels with one remainder down and one across. Each phase that a tap reads
// is a plane with the padding's zeros round it. A tap then only shifts its plane. The output is a plane of the same
// width, whose extra columns mean nothing.
#pragma once

#include <algorithm>
#include <vector>

#include "cudaconv/conv.h"

namespace cudaconv {

class PhasePlanes {
 public:
  struct Tap {
    Index row;  // of the weights
    Index plane;
    Index shift;  // in values
  };

  PhasePlanes(const ConvShape& shape, Index cases)
      : down_(shape.input.height, shape.output.height, shape.kernel.y, shape.stride.y, shape.padding.y,
              shape.dilation.y),
        across_(shape.input.width, shape.output.width, shape.kernel.x, shape.stride.x, shape.padding.x,
                shape.dilation.x),
        cases_(cases) {
    for (const Axis::Tap& y : down_.taps) {
      for (const Axis::Tap& x : across_.taps) {
        taps_.push_back({y.index * shape.kernel.x + x.index, y.phase * std::ssize(across_.phases) + x.phase,
                         (y.shift - down_.first) * line_values() + (x.shift - across_.first) * cases});
      }
    }
  }

  /// Those that meet the image somewhere.
  const std::vector<Tap>& taps() const { return taps_; }

  Index planes() const { return std::ssize(down_.phases) * std::ssize(across_.phases); }
  Index line_values() const { return across_.length * cases_; }
  Index plane_values() const { return down_.length * line_values(); }

  /// From the output's first value to its last.
  Index output_values() const { return (down_.outputs - 1) * line_values() + across_.outputs * cases_; }

  /// Calls visit(plane, place in it, pixel of the image, pixels) for each line of the planes, without its padding. The
  /// pixels are a stride apart in the image.
  template <class Visit>
  void for_each_line(const Visit& visit) const {
    Index plane = 0;
    for (const Axis::Phase& y : down_.phases) {
      for (const Axis::Phase& x : across_.phases) {
        for (Index line = 0; line < y.count; ++line) {
          visit(plane, (y.place + line) * line_values() + x.place * cases_,
                (y.pixel + line * down_.stride) * across_.inputs + x.pixel, x.count);
        }
        ++plane;
      }
    }
  }

 private:
  struct Axis {
    struct Tap {
      Index index, phase, shift;
    };
    struct Phase {
      Index remainder, place = 0, pixel = 0, count = 0;  // where the image's part of a plane starts, and its length
    };

    Axis(Index input_count, Index output_count, Index kernel, Index step, Index padding, Index dilation)
        : inputs(input_count), outputs(output_count), stride(step) {
      for (Index tap = 0; tap < kernel; ++tap) {
        const Index reach = tap * dilation - padding, remainder = (reach % stride + stride) % stride;
        const Index shift = (reach - remainder) / stride;
        if (shift + outputs <= 0 || std::max(reach, remainder) >= inputs) continue;
        const Index phase = std::ranges::find(phases, remainder, &Phase::remainder) - phases.begin();
        if (phase == std::ssize(phases)) phases.push_back({remainder});
        taps.push_back({tap, phase, shift});
      }
      first = taps.empty() ? 0 : taps.front().shift;
      length = outputs + (taps.empty() ? 0 : taps.back().shift - first);
      for (Phase& phase : phases) {
        const Index begin = std::max<Index>(first, 0);
        const Index end = std::min(first + length, nvmatrix::ceil_div(inputs - phase.remainder, stride));
        phase = {phase.remainder, begin - first, begin * stride + phase.remainder, end - begin};
      }
    }

    Index inputs, outputs, stride;
    std::vector<Tap> taps;
    std::vector<Phase> phases;
    Index first, length;  // of a plane, in strides from the image's edge
  };

  Axis down_, across_;
  Index cases_;
  std::vector<Tap> taps_;
};

}  // namespace cudaconv
