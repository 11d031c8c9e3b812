// The trainer's exceptions, and the names that it takes from the libraries below it.
#pragma once

#include "cudaconv/image.h"

namespace convnet {

using cudaconv::Extent;
using cudaconv::ImageShape;
using nvmatrix::concat;
using nvmatrix::Context;
using nvmatrix::Device;
using nvmatrix::DeviceError;
using nvmatrix::DType;
using nvmatrix::Error;
using nvmatrix::Index;
using nvmatrix::NVMatrix;
using nvmatrix::OutOfMemoryError;

/// A config file, or an option of a net or a run, is wrong.
class ConfigError : public Error {
 public:
  using Error::Error;
};

/// Data, or weights handed in, do not suit the net.
class DataError : public Error {
 public:
  using Error::Error;
};

/// A checkpoint cannot be read or written.
class CheckpointError : public Error {
 public:
  using Error::Error;
};

/// A checkpoint is not as it was written. An earlier one may still be good.
class DamageError : public CheckpointError {
 public:
  using CheckpointError::CheckpointError;
};

/// Another rank has died or hangs. Nothing more can be done with the process group.
class RankError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Another rank has thrown, at a point where all could stop together.
class PeerError : public Error {
 public:
  using Error::Error;
};

/// A cost or a weight has become NaN or infinite.
class DivergenceError : public Error {
 public:
  using Error::Error;
};

}  // namespace convnet
