# The CUDA Toolkit and the CCCL that comes with it. The installed package runs this too.
find_package(CUDAToolkit 12.8 REQUIRED)
find_package(CCCL CONFIG REQUIRED COMPONENTS libcudacxx
  HINTS "${CUDAToolkit_LIBRARY_DIR}/cmake" "${CUDAToolkit_BIN_DIR}/../lib64/cmake")
