# Building against the PyTorch that a Python has. Unlike find_package(Torch), this leaves the CUDA flags alone.

# Defines stridewise::torch: Stridewise, and that PyTorch's headers and libraries.
function(stridewise_find_torch python)
  set(script [[
import pathlib, torch
print(pathlib.Path(torch.__file__).parent, int(torch.compiled_with_cxx11_abi()), torch.version.cuda, sep=";")
]])
  execute_process(COMMAND "${python}" -c "${script}" RESULT_VARIABLE failed OUTPUT_VARIABLE facts
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(failed)
    message(FATAL_ERROR "${python} cannot import torch. With pip, install PyTorch first and pass --no-build-isolation.")
  endif()
  list(POP_FRONT facts root abi cuda)
  if(cuda STREQUAL "None")
    message(FATAL_ERROR "The PyTorch in ${root} is a CPU build. Stridewise needs a CUDA one, though no GPU.")
  endif()

  set(STRIDEWISE_TORCH_ROOT "${root}" CACHE INTERNAL "The folder of the PyTorch package")
  add_library(stridewise::torch INTERFACE IMPORTED)
  target_include_directories(stridewise::torch INTERFACE "${root}/include")
  target_compile_definitions(stridewise::torch INTERFACE _GLIBCXX_USE_CXX11_ABI=${abi})
  # Newer releases need C++20, which CMake 3.25 cannot ask of nvcc as a feature.
  target_compile_options(stridewise::torch INTERFACE -std=c++20 $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  target_link_libraries(stridewise::torch INTERFACE stridewise::stridewise
    "${root}/lib/libc10.so" "${root}/lib/libc10_cuda.so" "${root}/lib/libtorch_cpu.so"
    # Nothing refers to the library that registers PyTorch's CUDA kernels.
    "-Wl,--push-state,--no-as-needed,${root}/lib/libtorch_cuda.so,--pop-state")
endfunction()

# Sets a variable to CMake's spelling of TORCH_CUDA_ARCH_LIST, a CMake or environment variable such as "8.0;9.0+PTX".
# Without one, it keeps the value that it has, or takes this machine's GPUs, or failing those the H100.
function(stridewise_torch_architectures result)
  if(NOT TORCH_CUDA_ARCH_LIST)
    set(TORCH_CUDA_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}")
  endif()
  set(Turing 7.5+PTX)
  set(Ampere 8.0 8.6+PTX)
  set(Ada 8.9+PTX)
  set(Hopper 9.0+PTX)
  set(Blackwell 10.0 12.0+PTX)
  string(REPLACE " " ";" given "${TORCH_CUDA_ARCH_LIST}")
  set(architectures "")
  foreach(entry IN ITEMS ${given})
    if(entry MATCHES "^(Turing|Ampere|Ada|Hopper|Blackwell)$")
      set(entry ${${entry}})
    endif()
    foreach(version IN LISTS entry)
      if(NOT version MATCHES "^([0-9]+)\\.([0-9][af]?)(\\+PTX)?$")
        message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST has \"${version}\"; expected entries such as 8.0, 9.0a or 9.0+PTX.")
      elseif(CMAKE_MATCH_3)
        list(APPEND architectures ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
      else()
        list(APPEND architectures ${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real)
      endif()
    endforeach()
  endforeach()

  if(architectures)
    set(${result} "${architectures}" PARENT_SCOPE)
  elseif(NOT ${result} AND NOT DEFINED ENV{CUDAARCHS})
    execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
    if(no_gpu)
      set(${result} 90 PARENT_SCOPE)
    else()
      set(${result} native PARENT_SCOPE)
    endif()
  endif()
endfunction()
