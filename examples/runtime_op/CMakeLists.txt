cmake_minimum_required(VERSION 3.25)
project(runtime_op LANGUAGES CXX)

# In a copy of this folder, install Stridewise or fetch it.
find_package(stridewise QUIET)
if(NOT stridewise_FOUND)
  add_subdirectory(../.. stridewise EXCLUDE_FROM_ALL)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
stridewise_find_torch("${Python_EXECUTABLE}")

add_library(runtime_op MODULE library.cpp)
target_link_libraries(runtime_op PRIVATE stridewise::jit stridewise::torch)
set_target_properties(runtime_op PROPERTIES CXX_VISIBILITY_PRESET hidden)
