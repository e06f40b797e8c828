find_package(doctest QUIET)
if(NOT doctest_FOUND)
  include(FetchContent)
  set(DOCTEST_NO_INSTALL ON)
  FetchContent_Declare(doctest GIT_REPOSITORY https://github.com/doctest/doctest.git GIT_TAG v2.4.12 GIT_SHALLOW ON SYSTEM)
  FetchContent_MakeAvailable(doctest)
endif()
find_package(Threads REQUIRED)

set(pytorch_flags -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__
  -D__CUDA_NO_BFLOAT16_CONVERSIONS__)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC stridewise::stridewise doctest::doctest)

function(add_run name label)
  add_test(NAME ${name}.${label} COMMAND ${ARGN})
  set_tests_properties(${name}.${label} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77)
endfunction()

# Built by nvcc: one program runs the same cases on the host and on the GPU.
foreach(name IN ITEMS gradient ops rowwise dtype reduce reducer list elementwise reduced_output large math error stream)
  add_executable(${name}_test ${name}_test.cu)
  target_link_libraries(${name}_test PRIVATE test_main stridewise_openmp)
  target_compile_options(${name}_test PRIVATE $<IF:$<STREQUAL:${name},large>,-O2,-O1>)
  add_run(${name} gpu ${name}_test --gpu)
  if(NOT name STREQUAL "stream")
    add_run(${name} host ${name}_test)
  endif()
endforeach()
target_compile_options(dtype_test PRIVATE -std=c++20 ${pytorch_flags})

target_sources(stream_test PRIVATE support/allocations.cpp)
target_compile_options(stream_test PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
target_link_libraries(stream_test PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
foreach(library IN ITEMS OLD NEW OTHER_OLD OTHER_NEW)
  add_library(library_${library} MODULE support/library.cu)
  target_link_libraries(library_${library} PRIVATE stridewise::stridewise)
  if(library MATCHES OLD)
    set_target_properties(library_${library} PROPERTIES CUDA_ARCHITECTURES 75-virtual)
  endif()
  add_dependencies(stream_test library_${library})
  target_compile_definitions(stream_test PRIVATE ${library}_LIBRARY="$<TARGET_FILE:library_${library}>")
endforeach()

# With no clusters, long rows take two passes.
add_executable(rowwise_sm80_test rowwise_test.cu)
set_target_properties(rowwise_sm80_test PROPERTIES CUDA_ARCHITECTURES 80)
target_link_libraries(rowwise_sm80_test PRIVATE test_main)
add_run(rowwise_sm80 gpu rowwise_sm80_test --gpu)

add_run(clip_and_step example clip_and_step)
add_run(demo example demo --size 100003)
add_run(top_two example top_two)

# Built by the host compiler under ASan and UBSan, with the kernels on the simulator.
add_library(simulator OBJECT simulator/capture.cpp simulator/executable_graphs.cpp simulator/graphs.cpp
  simulator/grid.cpp simulator/runtime.cpp simulator/streams.cpp)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(simulator PUBLIC ${sanitizers} -g1 -fno-strict-aliasing
  "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/simulator/kernel_language.hpp")
target_link_options(simulator PUBLIC ${sanitizers})
target_link_libraries(simulator PUBLIC stridewise::stridewise)

foreach(name IN ITEMS dual planner view)
  add_executable(${name}_test ${name}_test.cpp)
  target_link_libraries(${name}_test PRIVATE test_main simulator)
  add_run(${name} host ${name}_test)
endforeach()
foreach(name IN ITEMS rowwise reduce elementwise list reduced_output)
  file(CONFIGURE OUTPUT ${name}_simulated.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.cu\"\n")
  add_executable(${name}_simulated ${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp)
  target_link_libraries(${name}_simulated PRIVATE test_main simulator)
  add_run(${name} simulated ${name}_simulated --gpu)
  add_run(${name}.host simulated ${name}_simulated)
endforeach()

# Graphs have no host path.
add_executable(graph_test graph_test.cu)
target_link_libraries(graph_test PRIVATE test_main)
add_run(graph gpu graph_test --gpu)
foreach(name IN ITEMS gradient graph)
  file(CONFIGURE OUTPUT ${name}_simulated.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.cu\"\n")
  add_executable(${name}_simulated ${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp)
  target_link_libraries(${name}_simulated PRIVATE test_main simulator)
  # UBSan would double the time to compile kernels that it checks above.
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=undefined)
  add_run(${name} simulated ${name}_simulated --gpu)
endforeach()
add_run(graph example graph --size 48)

add_subdirectory(torch)
add_subdirectory(compile)
