file(GLOB_RECURSE host CONFIGURE_DEPENDS *.cpp)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
list(FILTER host EXCLUDE REGEX /no_cuda.cpp$)
list(FILTER kernels EXCLUDE REGEX /product_update.cu$)
convnet_library(convnet HOST ${host} PORTABLE ${kernels} CUDA kernels/product_update.cu NO_CUDA kernels/no_cuda.cpp)
target_link_libraries(convnet PUBLIC cudaconv)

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
