// The trainer's public interface, which docs/cpp.md describes. It needs no CUDA header and no nvcc.
#pragma once

#include "convnet/config/reader.h"
#include "convnet/io/checkpoint.h"
#include "convnet/net.h"
#include "convnet/train/loops.h"
