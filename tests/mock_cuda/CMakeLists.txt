add_executable(mock_cuda_tests current_gpu_test.cpp nccl_test.cpp shared_memory_test.cpp mock.cpp)
target_link_libraries(mock_cuda_tests PRIVATE test_support)
convnet_test_options(mock_cuda_tests)
set_target_properties(mock_cuda_tests PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME mock_cuda_tests COMMAND mock_cuda_tests)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS mock.cpp)
file(STRINGS mock.cpp mocked REGEX "^MOCK(_CALL)?\\(")
string(REGEX MATCHALL "MOCK(_CALL)?\\([A-Za-z0-9]+" mocked "${mocked}")
list(TRANSFORM mocked REPLACE ".*\\(" "LINKER:--wrap=")
target_link_options(mock_cuda_tests PRIVATE ${mocked} LINKER:--wrap=cudaGetDeviceProperties_v2)  # its name in CUDA 12
