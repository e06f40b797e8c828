# A user's project, which finds an installed Stridewise or fetches one.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(stridewise GIT_REPOSITORY "${GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(stridewise)
else()
  find_package(stridewise 0.1 REQUIRED)
endif()

add_executable(on_host main.cpp)
target_link_libraries(on_host PRIVATE stridewise::stridewise)

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_library(on_stream kernel.cu)
  target_link_libraries(on_stream PRIVATE stridewise::stridewise)
endif()
