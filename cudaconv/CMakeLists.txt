file(GLOB portable CONFIGURE_DEPENDS *.cu)
file(GLOB cpu CONFIGURE_DEPENDS cpu/*.cpp cpu/channels_last/*.cpp)

convnet_library(cudaconv
  HOST axis_map.cpp conv.cpp conv1x1.cpp depthwise_fused.cpp image.cpp pool.cpp stem.cpp neurons/forms.cpp
    gpu/gathering_tile.cpp gpu/resident_plan.cpp sm80/depthwise_plan.cpp sm90/fprop_plan.cpp sm90/wgrad_plan.cpp
    ${cpu}
  PORTABLE ${portable}
  CUDA gpu/banks.cu gpu/depthwise.cu gpu/groups_apart.cu gpu/norm_tiles.cu simt/backend.cu
  NO_CUDA gpu/absent.cpp simt/absent.cpp)

target_link_libraries(cudaconv PUBLIC nvmatrix)

# The CPU's vector kernels, once for each instruction set. The processor's best is chosen at run time.
function(convnet_instruction_set name)
  set(source cpu/channels_last/vector/${name}.cpp)
  target_sources(cudaconv PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;${ARGN}")
endfunction()

convnet_instruction_set(portable)
# Under the sanitizers, the wide ones take a minute to compile.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CONVNET_FUZZ)
  convnet_instruction_set(avx2 -mavx2 -mfma)
  convnet_instruction_set(avx512 -mavx512f -mfma)
  set_source_files_properties(cpu/channels_last/images.cpp PROPERTIES COMPILE_DEFINITIONS CUDACONV_X86_KERNELS)
endif()

# A back end that exists only for some architectures, and is left out if the build has none of them.
function(convnet_backend name architectures)
  if(NOT architectures)
    target_sources(cudaconv PRIVATE ${name}/absent.cpp)
    return()
  endif()
  list(TRANSFORM ARGN PREPEND ${name}/)
  add_library(cudaconv_${name} OBJECT ${ARGN})
  set_target_properties(cudaconv_${name} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_link_libraries(cudaconv_${name} PRIVATE nvmatrix)
  convnet_compile_options(cudaconv_${name})
  target_sources(cudaconv PRIVATE $<TARGET_OBJECTS:cudaconv_${name}>)
endfunction()

convnet_backend(sm80 "${CONVNET_SM80_ARCHITECTURES}" backend.cpp conv1x1.cu depthwise_backend.cpp depthwise_bands.cu
  depthwise_fprop.cu depthwise_grad.cu depthwise_on_packs.cu few_cases_fprop.cu fprop.cu gathering_fprop.cu
  pooled_wgrad.cu stem_fprop.cu stem_wgrad.cu tile_sums.cu wgrad.cu)
convnet_backend(sm90 "${CONVNET_SM90_ARCHITECTURES}" backend.cpp conv1x1.cu fprop.cu gathering_fprop.cu
  gathering_wgrad.cu pooled_wgrad.cu stem_fprop.cu stem_wgrad.cu tensor_maps.cpp wgrad.cu)
