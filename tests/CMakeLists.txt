find_package(doctest QUIET)
if(NOT doctest_FOUND)
  include(FetchContent)
  set(DOCTEST_NO_INSTALL ON)
  FetchContent_Declare(doctest GIT_REPOSITORY https://github.com/doctest/doctest.git GIT_TAG v2.4.12 GIT_SHALLOW ON SYSTEM)
  FetchContent_MakeAvailable(doctest)
endif()
find_package(Threads REQUIRED)

option(STRIDEWISE_SLOW_TESTS "Include the tests that take minutes, and add little without a GPU" ${has_gpu})

set(pytorch_flags -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__
  -D__CUDA_NO_BFLOAT16_CONVERSIONS__)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC stridewise::stridewise doctest::doctest)

function(add_run name label)
  add_test(NAME ${name}.${label} COMMAND ${ARGN})
  set_tests_properties(${name}.${label} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77)
endfunction()

function(add_skipped name label reason)
  add_run(${name} ${label} "${CMAKE_COMMAND}" -E echo "skipped: ${reason}")
  set_tests_properties(${name}.${label} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

# Builds NAME_test.cu with nvcc, and runs it on the GPU. Further arguments are compile options.
function(add_gpu_program name)
  add_executable(${name}_test ${name}_test.cu)
  target_link_libraries(${name}_test PRIVATE test_main stridewise_openmp Threads::Threads)
  target_compile_options(${name}_test PRIVATE ${ARGN})
  add_run(${name} gpu ${name}_test --gpu)
endfunction()

# One program runs the same cases on the host and on the GPU.
foreach(name IN ITEMS gradient ops rowwise dtype reduce reducer list elementwise reduced_output random math error)
  if(name MATCHES "gradient|rowwise" AND NOT STRIDEWISE_SLOW_TESTS)  # the host compiler builds them too, below
    add_skipped(${name} gpu "STRIDEWISE_SLOW_TESTS is off")
    continue()
  endif()
  add_gpu_program(${name} -O1)
  add_run(${name} host ${name}_test)
endforeach()
target_compile_options(dtype_test PRIVATE -std=c++20 ${pytorch_flags})

add_gpu_program(large -O2)
add_run(large host large_test --test-suite-exclude=slow_on_the_host)
if(STRIDEWISE_SLOW_TESTS)
  add_run(large.slow host large_test --test-suite=slow_on_the_host)
else()
  add_skipped(large.slow host "STRIDEWISE_SLOW_TESTS is off")
endif()

# These have no host path.
foreach(name IN ITEMS graph load stream)
  if(has_gpu OR STRIDEWISE_SLOW_TESTS)
    add_gpu_program(${name} -O1)
  else()
    add_skipped(${name} gpu "there is no GPU")
  endif()
endforeach()
set_tests_properties(load.gpu PROPERTIES RUN_SERIAL ON)

if(TARGET stream_test)
  target_sources(stream_test PRIVATE support/allocations.cpp)
  target_compile_options(stream_test PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
  target_link_libraries(stream_test PRIVATE ${CMAKE_DL_LIBS})
  foreach(library IN ITEMS OLD NEW OTHER_OLD OTHER_NEW)
    add_library(library_${library} MODULE support/library.cu)
    target_link_libraries(library_${library} PRIVATE stridewise::stridewise)
    add_dependencies(stream_test library_${library})
    target_compile_definitions(stream_test PRIVATE ${library}_LIBRARY="$<TARGET_FILE:library_${library}>")
  endforeach()
  set_target_properties(library_OLD PROPERTIES CUDA_ARCHITECTURES 75-virtual)
  set_target_properties(library_OTHER_OLD PROPERTIES CUDA_ARCHITECTURES 80-virtual)
endif()

# With no clusters, long rows take two passes.
if(has_gpu)
  add_executable(rowwise_sm80_test rowwise_test.cu)
  set_target_properties(rowwise_sm80_test PROPERTIES CUDA_ARCHITECTURES 80)
  target_link_libraries(rowwise_sm80_test PRIVATE test_main)
  add_run(rowwise_sm80 gpu rowwise_sm80_test --gpu)
else()
  add_skipped(rowwise_sm80 gpu "there is no GPU")
endif()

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

# Runs the GPU cases of NAME_test.cu there. Further arguments are compile options.
function(add_simulated name)
  file(CONFIGURE OUTPUT ${name}_simulated.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.cu\"\n")
  add_executable(${name}_simulated ${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp)
  target_link_libraries(${name}_simulated PRIVATE test_main simulator)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
  add_run(${name} simulated ${name}_simulated --gpu)
endfunction()

foreach(name IN ITEMS dual planner view)
  add_executable(${name}_test ${name}_test.cpp)
  target_link_libraries(${name}_test PRIVATE test_main simulator)
  add_run(${name} host ${name}_test)
endforeach()
foreach(name IN ITEMS rowwise reduce elementwise list reduced_output)
  add_simulated(${name})
  add_run(${name}.host simulated ${name}_simulated)
endforeach()

if(TARGET stridewise_nccl)
  set(with_nccl shard)
endif()
foreach(name IN ITEMS gradient graph random ${with_nccl})
  # UBSan would double the time to compile kernels that it checks above.
  add_simulated(${name} -fno-sanitize=undefined)
endforeach()
add_run(gradient.host simulated gradient_simulated)
add_run(graph example graph --size 48)

if(TARGET stridewise_nccl)
  add_executable(shard_test shard_test.cu)
  target_link_libraries(shard_test PRIVATE test_main stridewise_nccl)
  add_run(shard host shard_test)
  add_run(shard gpu shard_test --gpu)
  add_run(distributed example distributed)
else()
  add_skipped(shard gpu "there is no NCCL")
endif()

foreach(way IN ITEMS install archive fetch wheel git_url)
  if(way MATCHES "wheel|git_url" AND NOT STRIDEWISE_PYTHON)
    add_skipped(${way} install "there is no scikit-build-core")
    continue()
  endif()
  add_run(${way} install "${CMAKE_CURRENT_SOURCE_DIR}/install/check" ${way})
  set_tests_properties(${way}.install PROPERTIES ENVIRONMENT "PYTHON=${STRIDEWISE_PYTHON};CUDACXX=${CMAKE_CUDA_COMPILER}")
endforeach()

# Run-time compilation. The host compiler alone builds the first test, as it would a user's file.
add_executable(jit_test jit_test.cpp)
target_link_libraries(jit_test PRIVATE test_main stridewise::jit)
add_run(jit host jit_test --test-suite=compiling)
add_run(jit gpu jit_test --gpu --test-suite=running)

# The others compile each kernel both ways, which takes minutes.
foreach(name IN ITEMS jit_parity jit_op)
  if(STRIDEWISE_SLOW_TESTS)
    add_executable(${name}_test ${name}_test.cu)
    target_link_libraries(${name}_test PRIVATE test_main stridewise::jit)
    add_run(${name} gpu ${name}_test --gpu)
  else()
    add_skipped(${name} gpu "STRIDEWISE_SLOW_TESTS is off")
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND (STRIDEWISE_SLOW_TESTS OR name STREQUAL "jit_parity"))
    add_simulated(${name} -fno-sanitize=undefined)
    target_link_libraries(${name}_simulated PRIVATE stridewise::jit)
    set_target_properties(${name}_simulated PROPERTIES ENABLE_EXPORTS ON)
  endif()
endforeach()

add_subdirectory(torch)
add_subdirectory(python)
add_subdirectory(compile)
