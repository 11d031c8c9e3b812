convnet_library(cudaconv
  HOST axis_map.cpp conv.cpp image.cpp cpu/conv.cpp sm90/tiles.cpp
  PORTABLE cross_map_norm.cu dropout.cu gather.cu neuron.cu pool.cu remap.cu
  CUDA gpu/weight_parts.cu simt/backend.cpp simt/forward.cu simt/input_grad.cu simt/weight_grad.cu
  NO_CUDA simt/absent.cpp)

target_link_libraries(cudaconv PUBLIC nvmatrix)

if(CONVNET_HAVE_SM90)
  # wgmma exists in sm_90a alone, so these are compiled for that whatever else is built.
  add_library(cudaconv_sm90 OBJECT
    sm90/backend.cpp sm90/forward.cu sm90/input_grad.cu sm90/tensor_maps.cpp sm90/weight_grad.cu)
  set_target_properties(cudaconv_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_link_libraries(cudaconv_sm90 PRIVATE nvmatrix)
  convnet_compile_options(cudaconv_sm90)
  target_sources(cudaconv PRIVATE $<TARGET_OBJECTS:cudaconv_sm90>)
else()
  target_sources(cudaconv PRIVATE sm90/absent.cpp)
endif()
