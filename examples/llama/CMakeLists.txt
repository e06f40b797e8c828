cmake_minimum_required(VERSION 3.25)
project(llama LANGUAGES CXX)

option(LLAMA_CUDA "Build the CUDA kernels; without them the operators take only CPU tensors" ON)

# In a copy of this folder, install Stridewise or fetch it.
find_package(stridewise QUIET)
if(NOT stridewise_FOUND)
  add_subdirectory(../.. stridewise EXCLUDE_FROM_ALL)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
stridewise_find_torch("${Python_EXECUTABLE}")

if(LLAMA_CUDA)
  stridewise_torch_architectures(CMAKE_CUDA_ARCHITECTURES)
  enable_language(CUDA)
else()
  set_source_files_properties(ops.cu PROPERTIES LANGUAGE CXX)
endif()
add_library(llama_ops MODULE ops.cu)
target_link_libraries(llama_ops PRIVATE stridewise::torch)
