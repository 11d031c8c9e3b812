file(GLOB_RECURSE host CONFIGURE_DEPENDS *.cpp)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
list(FILTER host EXCLUDE REGEX "/no_cuda.cpp$|/(no_)?(mpi|nccl|nvjpeg).cpp$")
list(FILTER kernels EXCLUDE REGEX /product_update.cu$)
convnet_library(convnet HOST ${host} PORTABLE ${kernels} CUDA kernels/product_update.cu NO_CUDA kernels/no_cuda.cpp)
target_link_libraries(convnet PUBLIC cudaconv)

find_package(Threads REQUIRED)
find_package(ZLIB 1.2.9)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "zlib was not found: install zlib1g-dev or zlib-devel, or name its prefix in ZLIB_ROOT.")
endif()
target_link_libraries(convnet PRIVATE Threads::Threads ZLIB::ZLIB)

set(parts MPI NCCL NVJPEG)
set(homes comm comm data)
foreach(part home IN ZIP_LISTS parts homes)
  string(TOLOWER ${part} file)
  if(CONVNET_HAVE_${part})
    target_sources(convnet PRIVATE ${home}/${file}.cpp)
    list(TRANSFORM CONVNET_${part}_INCLUDE PREPEND -isystem OUTPUT_VARIABLE folders)
    set_source_files_properties(${home}/${file}.cpp PROPERTIES COMPILE_OPTIONS "${folders}")
  else()
    target_sources(convnet PRIVATE ${home}/no_${file}.cpp)
  endif()
endforeach()
set_source_files_properties(comm/nccl.cpp PROPERTIES
  COMPILE_DEFINITIONS "CONVNET_NCCL_HINT=\"${CONVNET_NCCL_INCLUDE}/../lib/libnccl.so.2\"")
set_source_files_properties(data/nvjpeg.cpp PROPERTIES
  COMPILE_DEFINITIONS "CONVNET_CUDA_LIBRARY_DIR=\"${CUDAToolkit_LIBRARY_DIR}\"")

# These only describe a net or steer a run, and -O3 would add half to their compile time for nothing.
if(NOT CONVNET_FUZZ)
  file(GLOB describing comm/*.cpp config/*.cpp fusion/*.cpp graph/*.cpp layers/*.cpp ops/*.cpp plan/few_cases/*.cpp
    plan/*strip*.cpp train/*.cpp)
  set_property(SOURCE ${describing} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
endif()

# The header comes from the system, or from the package that pip installs.
find_package(Python COMPONENTS Interpreter QUIET)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
    OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(json_include nlohmann/json.hpp HINTS ${json_package}/include NO_CACHE)
if(NOT json_include)
  message(FATAL_ERROR "nlohmann/json.hpp was not found: install nlohmann-json3-dev, or run 'pip install nlohmann-json'.")
endif()
target_include_directories(convnet SYSTEM PRIVATE ${json_include})
