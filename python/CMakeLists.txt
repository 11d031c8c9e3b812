find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
unset(pybind11_DIR CACHE)  # pip's build environment is in a new place each time
find_package(pybind11 3.0 CONFIG REQUIRED HINTS ${pybind11_hint})

pybind11_add_module(_core NO_EXTRAS bindings/all.cpp)
target_link_libraries(_core PRIVATE convnet)
target_compile_definitions(_core PRIVATE CONVNET_VERSION="${PROJECT_VERSION}")
# Nothing reads it. A compiler cache that passes over system headers would take another Python's objects.
target_compile_definitions(_core PRIVATE CONVNET_PYTHON_ABI="${Python_SOABI}")
convnet_compile_options(_core)
# Bindings only forward calls, so they are compiled for size, which is also quicker.
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-Os>)
# Another module in the process may hold a CUDA runtime of its own; ours stays private.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# Only setup.py asks for this component.
install(TARGETS _core LIBRARY DESTINATION convnet COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/layers/ DESTINATION convnet/nets COMPONENT python EXCLUDE_FROM_ALL
  FILES_MATCHING PATTERN *.cfg)
