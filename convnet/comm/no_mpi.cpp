// Stands in for MPI in a build that leaves it out.
#include "convnet/comm/backends.h"

namespace convnet {

std::string mpi_file() {
  throw DeviceError("this build has no MPI support; install Open MPI's headers (libopenmpi-dev), and build again");
}

MpiWorld start_mpi() {
  mpi_file();
  return {};
}

}  // namespace convnet
