cmake_minimum_required(VERSION 3.25)
project(stridewise_ops LANGUAGES CXX)

option(STRIDEWISE_OPS_CUDA "Build the CUDA kernels; without them the operators take only CPU tensors" ON)

# In a copy of this folder, install Stridewise or fetch it.
find_package(stridewise QUIET)
if(NOT stridewise_FOUND)
  add_subdirectory(../.. stridewise EXCLUDE_FROM_ALL)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
stridewise_find_torch("${Python_EXECUTABLE}")

file(GLOB kernels CONFIGURE_DEPENDS csrc/*.cu)
add_library(_C MODULE csrc/library.cpp ${kernels})
target_link_libraries(_C PRIVATE stridewise::torch)
set_target_properties(_C PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

if(STRIDEWISE_OPS_CUDA)
  stridewise_torch_architectures(CMAKE_CUDA_ARCHITECTURES)
  enable_language(CUDA)
  set_target_properties(_C PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
else()
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
endif()

install(TARGETS _C DESTINATION stridewise_ops)
