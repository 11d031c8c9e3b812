# How the project's targets are compiled.

function(convnet_compile_options target)
  # Without errno and traps, the compiler can vectorise square roots and selects; results do not change.
  set(host -Wall -Wextra -fno-math-errno -fno-trapping-math)
  set(device --expt-relaxed-constexpr)
  if(CONVNET_WERROR)
    list(APPEND host -Werror)
    list(APPEND device --Werror=all-warnings)
  endif()
  list(JOIN host "," host_list)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${host}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:${device};-Xcompiler=${host_list}>")
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
endfunction()

# A static library from four kinds of source:
#   HOST      plain C++
#   PORTABLE  kernels for both devices: through nvcc if there is one, else compiled as C++
#   CUDA      only with the toolkit
#   NO_CUDA   stand-ins for those
function(convnet_library name)
  cmake_parse_arguments(PARSE_ARGV 1 sources "" "" "HOST;PORTABLE;CUDA;NO_CUDA")
  add_library(${name} STATIC ${sources_HOST} ${sources_PORTABLE})
  if(CONVNET_HAVE_CUDA)
    target_sources(${name} PRIVATE ${sources_CUDA})
  else()
    target_sources(${name} PRIVATE ${sources_NO_CUDA})
    set_source_files_properties(${sources_PORTABLE} PROPERTIES LANGUAGE CXX)
  endif()
  add_library(convnet::${name} ALIAS ${name})
  target_compile_features(${name} PUBLIC cxx_std_20)
  convnet_compile_options(${name})
endfunction()
