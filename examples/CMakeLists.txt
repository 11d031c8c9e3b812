# A project of its own, built against the installed package:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<where convnet is installed>
cmake_minimum_required(VERSION 3.25)
project(convnet_examples LANGUAGES CXX)

find_package(convnet 0.1 REQUIRED)

foreach(example predict train_cifar)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE convnet::convnet)
endforeach()
