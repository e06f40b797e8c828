cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "The GPUs to build for")
project(interop LANGUAGES CXX CUDA)

# In a copy of this folder, install Stridewise or fetch it.
find_package(stridewise QUIET)
if(NOT stridewise_FOUND)
  add_subdirectory(../.. stridewise EXCLUDE_FROM_ALL)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(kernels NOMINSIZE kernels.cu)
target_link_libraries(kernels PRIVATE stridewise::stridewise)
set_target_properties(kernels PROPERTIES CUDA_VISIBILITY_PRESET hidden)
