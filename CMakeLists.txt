cmake_minimum_required(VERSION 3.25)
project(stridewise VERSION 0.1.0 DESCRIPTION "Elementwise, reduction and fused row kernels at memory speed" LANGUAGES CXX)

option(STRIDEWISE_BUILD_EXAMPLES "Build the examples" OFF)
option(STRIDEWISE_BUILD_TESTS "Build the tests" OFF)
option(STRIDEWISE_BUILD_MODULE "In a wheel, build the module that runs sw.op on a GPU" ON)

include(GNUInstallDirs)
if(NOT (SKBUILD AND PROJECT_IS_TOP_LEVEL))
  include(cmake/dependencies.cmake)
elseif(STRIDEWISE_BUILD_MODULE)
  add_subdirectory(python)
endif()
include(cmake/jit.cmake)
include(cmake/torch.cmake)

add_library(stridewise INTERFACE)
add_library(stridewise::stridewise ALIAS stridewise)
target_include_directories(stridewise INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(stridewise INTERFACE cxx_std_17)
target_link_libraries(stridewise INTERFACE libcudacxx::libcudacxx CUDA::toolkit)

include(cmake/install.cmake)

if(STRIDEWISE_BUILD_EXAMPLES OR STRIDEWISE_BUILD_TESTS)
  include(cmake/development.cmake)
  add_subdirectory(examples)
endif()
if(STRIDEWISE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
