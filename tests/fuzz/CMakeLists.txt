add_executable(fuzz_readers readers.cpp)
target_link_libraries(fuzz_readers PRIVATE convnet)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)

# The readers run no kernel and plan no step. Unless something else is built that does, that code is compiled plainly,
# which takes half as long or less.
if(CONVNET_TESTS OR CONVNET_PYTHON)
  return()
endif()
set(root ${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE unused ${root}/cudaconv/*.cu ${root}/cudaconv/cpu/*.cpp ${root}/convnet/*.cu ${root}/convnet/*.cpp)
list(FILTER unused EXCLUDE REGEX "/convnet/(checkpoint|config|graph|io|layers)/[^/]+$")
list(FILTER unused EXCLUDE REGEX "/(preprocessing|step_options|weights|random|costs)\\.cpp$")
set_property(SOURCE ${unused} TARGET_DIRECTORY cudaconv convnet APPEND PROPERTY COMPILE_OPTIONS -O0 -fno-sanitize=all)

# Half of what is left of those files' time is these headers.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(plain_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(plain_headers PRIVATE nvmatrix)
convnet_compile_options(plain_headers)
target_compile_options(plain_headers PRIVATE -O0 -fno-sanitize=all)
target_precompile_headers(plain_headers PRIVATE <algorithm> <cmath> <deque> <filesystem> <functional> <map> <memory>
  <mutex> <optional> <ranges> <span> <sstream> <string> <variant> <vector>)
foreach(library cudaconv convnet)
  target_precompile_headers(${library} REUSE_FROM plain_headers)
endforeach()
file(GLOB_RECURSE all ${root}/cudaconv/*.cpp ${root}/convnet/*.cpp)
list(REMOVE_ITEM all ${unused})
set_source_files_properties(${all} ${root}/cudaconv/cpu/channels_last/vector/portable.cpp
  TARGET_DIRECTORY cudaconv convnet PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
