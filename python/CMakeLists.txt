# The wheel's module. It takes CUDA's headers and static runtime from NVIDIA's wheels, which pip installs for the build;
# without those, from a Toolkit.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS src/module.cpp src/nvrtc.cpp)
target_include_directories(_native PRIVATE ../include)

find_path(wheels cuda_runtime/lib/libcudart_static.a PATH_SUFFIXES nvidia)
if(wheels)
  foreach(part IN ITEMS cuda_cccl cuda_nvcc cuda_nvrtc cuda_runtime)
    target_include_directories(_native SYSTEM PRIVATE "${wheels}/${part}/include")
  endforeach()
  target_link_libraries(_native PRIVATE "${wheels}/cuda_runtime/lib/libcudart_static.a" Threads::Threads rt)
else()
  include(../cmake/dependencies.cmake)
  target_link_libraries(_native PRIVATE libcudacxx::libcudacxx CUDA::cudart_static)
endif()
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _native DESTINATION .)
