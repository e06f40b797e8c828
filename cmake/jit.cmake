# Defines stridewise::jit, for files that include <stridewise/jit.hpp>: Stridewise, NVRTC and the CUDA runtime.
if(CUDA_nvrtc_LIBRARY AND NOT TARGET stridewise::jit)
  add_library(stridewise::jit INTERFACE IMPORTED GLOBAL)
  # CUDA::nvrtc would also link the driver, which NVRTC does not need and a machine without a GPU does not have.
  target_link_libraries(stridewise::jit INTERFACE stridewise::stridewise "${CUDA_nvrtc_LIBRARY}" CUDA::cudart_static
    ${CMAKE_DL_LIBS})
  list(GET CUDAToolkit_INCLUDE_DIRS 0 stridewise_cuda_include)
  target_compile_definitions(stridewise::jit INTERFACE "STRIDEWISE_DETAIL_CUDA_INCLUDE_DIR=\"${stridewise_cuda_include}\"")
endif()
