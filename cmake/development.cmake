# How this project's own programs are built. None of it reaches a user's targets.

execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
string(COMPARE EQUAL "${status}" 0 has_gpu)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(has_gpu)
    set(CMAKE_CUDA_ARCHITECTURES native)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 90)
  endif()
endif()
enable_language(CUDA)

option(STRIDEWISE_WERROR "Treat warnings as errors" OFF)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${STRIDEWISE_WERROR})

find_package(OpenMP COMPONENTS CXX)
add_library(stridewise_openmp INTERFACE)
if(OpenMP_CXX_FOUND)
  target_link_libraries(stridewise_openmp INTERFACE OpenMP::OpenMP_CXX)
  target_compile_options(stridewise_openmp INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${OpenMP_CXX_FLAGS}>)
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS "${CUDAToolkit_LIBRARY_DIR}")
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  find_package(Threads REQUIRED)
  add_library(stridewise_nccl INTERFACE IMPORTED)
  target_include_directories(stridewise_nccl INTERFACE "${NCCL_INCLUDE_DIR}")
  target_link_libraries(stridewise_nccl INTERFACE "${NCCL_LIBRARY}" Threads::Threads)
endif()
