# A user's project, which finds an installed Stridewise.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX CUDA)

find_package(stridewise 0.1 REQUIRED)

add_executable(on_host main.cpp)
target_link_libraries(on_host PRIVATE stridewise::stridewise)

add_library(on_stream kernel.cu)
target_link_libraries(on_stream PRIVATE stridewise::stridewise)
