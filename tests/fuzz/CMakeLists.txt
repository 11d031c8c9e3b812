add_executable(fuzz_readers readers.cpp)
target_link_libraries(fuzz_readers PRIVATE convnet)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
