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
  add_run(${name} ${label} "${PROJECT_SOURCE_DIR}/tests/support/skip" "${reason}")
endfunction()

# Builds NAME_test.cu with nvcc, and runs it on the GPU. Further arguments are compile options.
function(add_gpu_program name)
  add_executable(${name}_test ${name}_test.cu)
  target_link_libraries(${name}_test PRIVATE test_main stridewise_openmp Threads::Threads)
  target_compile_options(${name}_test PRIVATE ${ARGN})
  add_run(${name} gpu ${name}_test --gpu)
endfunction()

# One program runs the same cases on the host and on the GPU. The host compiler builds some of them too, below.
set(built_twice gradient rowwise stages pairs reducer_slopes reduce reduced_output random invariance list elementwise quantized formats gathered
  scattered segments scan selection)
set(many_kernels reducer precision math_range range)
foreach(name IN ITEMS gradient ops rowwise stages pairs reducer_slopes dtype reduce reducer list elementwise reduced_output random math error precision
    math_range range invariance quantized formats gathered scattered segments scan selection)
  if(name IN_LIST built_twice AND NOT STRIDEWISE_SLOW_TESTS)
    add_skipped(${name} gpu "STRIDEWISE_SLOW_TESTS is off")
    continue()
  elseif(name IN_LIST many_kernels AND NOT STRIDEWISE_SLOW_TESTS)  # which nvcc would take minutes to check
    add_executable(${name}_test ${name}_test.cu)
    set_source_files_properties(${name}_test.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O1)
    target_link_libraries(${name}_test PRIVATE test_main stridewise_openmp CUDA::cudart_static)
    add_skipped(${name} gpu "STRIDEWISE_SLOW_TESTS is off")
  else()
    add_gpu_program(${name} -O1)
  endif()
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
foreach(name IN ITEMS cluster graph launch load runtime stream)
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
  target_sources(runtime_test PRIVATE support/per_thread.cu)
  set_source_files_properties(support/per_thread.cu PROPERTIES COMPILE_OPTIONS --default-stream=per-thread)
  target_link_libraries(launch_test PRIVATE ${CMAKE_DL_LIBS})
  foreach(library IN ITEMS OLD NEW OTHER_OLD OTHER_NEW SORT)
    add_library(library_${library} MODULE support/$<IF:$<STREQUAL:${library},SORT>,sort,library>.cu)
    target_link_libraries(library_${library} PRIVATE stridewise::stridewise)
    add_dependencies(launch_test library_${library})
    target_compile_definitions(launch_test PRIVATE ${library}_LIBRARY="$<TARGET_FILE:library_${library}>")
  endforeach()
  set_target_properties(library_OLD PROPERTIES CUDA_ARCHITECTURES 75-virtual)
  set_target_properties(library_OTHER_OLD library_SORT PROPERTIES CUDA_ARCHITECTURES 80-virtual)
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

add_run(adamw_8bit example adamw_8bit)
add_run(clip_and_step example clip_and_step)
add_run(demo example demo --size 100003)
add_run(top_two example top_two)

# Built by the host compiler under ASan and UBSan, with the kernels on the simulator. For line numbers in their
# reports, configure with -DCMAKE_CXX_FLAGS=-g1, which slows their build.
add_library(simulator OBJECT simulator/capture.cpp simulator/executable_graphs.cpp simulator/graphs.cpp
  simulator/grid.cpp simulator/runtime.cpp simulator/streams.cpp)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(simulator PUBLIC ${sanitizers} -fno-strict-aliasing
  "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/simulator/kernel_language.hpp")
target_link_options(simulator PUBLIC ${sanitizers})
target_link_libraries(simulator PUBLIC stridewise::stridewise)

# Runs the GPU cases of NAME_test.cu there, but for the slow ones. Further arguments are compile options.
function(add_simulated name)
  file(CONFIGURE OUTPUT ${name}_simulated.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.cu\"\n")
  add_executable(${name}_simulated ${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp)
  target_link_libraries(${name}_simulated PRIVATE test_main simulator)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}_simulated.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
  add_run(${name} simulated ${name}_simulated --gpu --test-suite-exclude=slow)
endfunction()

foreach(name IN ITEMS dual list_overlap planner view)
  add_executable(${name}_test ${name}_test.cpp)
  target_link_libraries(${name}_test PRIVATE test_main simulator)
  add_run(${name} host ${name}_test)
endforeach()
foreach(name IN ITEMS rowwise reduce elementwise list reduced_output)
  add_simulated(${name})
  add_run(${name}.host simulated ${name}_simulated)
endforeach()

# What plain tests/run builds and runs.
set(verbs elementwise reduce rowwise list)
list(TRANSFORM verbs APPEND _simulated OUTPUT_VARIABLE programs)
add_custom_target(quick_tests)
add_dependencies(quick_tests ${programs} planner_test view_test)
foreach(verb IN LISTS verbs)
  set_property(TEST ${verb}.simulated ${verb}.host.simulated APPEND PROPERTY LABELS quick)
endforeach()
set_property(TEST planner.host view.host APPEND PROPERTY LABELS quick)

if(TARGET stridewise_nccl)
  set(with_nccl shard)
endif()
foreach(name IN ITEMS cluster formats gathered gradient graph invariance pairs quantized random reducer_slopes runtime scan scattered segments selection
    stages ${with_nccl})
  # UBSan would double the time to compile kernels that it checks above.
  add_simulated(${name} -fno-sanitize=undefined)
endforeach()
file(CONFIGURE OUTPUT per_thread.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/support/per_thread.cu\"\n")
target_sources(runtime_simulated PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/per_thread.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/per_thread.cpp PROPERTIES COMPILE_DEFINITIONS CUDA_API_PER_THREAD_DEFAULT_STREAM)
foreach(name IN ITEMS formats gathered gradient invariance pairs quantized random reducer_slopes scan scattered segments selection stages)
  add_run(${name}.host simulated ${name}_simulated)
endforeach()

# A case in which a kernel stops runs alone, and must print its message.
function(add_stopping program name case message)
  add_run(${program}.${name} simulated sh -c "\"$0\" \"$@\" || true" $<TARGET_FILE:${program}_simulated> --gpu --no-skip "--test-case=${case}*")
  set_tests_properties(${program}.${name}.simulated PROPERTIES PASS_REGULAR_EXPRESSION "${message}")
  if(TARGET ${program}_test)
    add_run(${program}.${name} gpu ${program}_test --gpu --no-skip "--test-case=${case}*")
    set_tests_properties(${program}.${name}.gpu PROPERTIES PASS_REGULAR_EXPRESSION "${message}" FAIL_REGULAR_EXPRESSION "FAILURE")
  endif()
endfunction()
add_stopping(gathered bad_id "a kernel stops" "input 1 has the id 3, but its table has 3 rows")
add_stopping(scattered bad_id "the sort stops" "output 0 has the id 3, but its table has 3 rows")
add_stopping(scattered bad_unique_id "a store stops" "output 0 has the id 3, but its table has 3 rows")
add_stopping(segments bad_offsets "a walk stops at offsets" "sw::segments has the offsets 2 and 1 at 1")
add_stopping(segments empty "a walk stops at an empty" "output 0 has no terms for its result 1")
add_stopping(scan bad_offsets "a scan stops" "sw::segments has the offset 1 at 2")
add_stopping(segments bad_input "a check stops" "input 0 has the offset 3 at 1")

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
add_library(tripwire_driver SHARED support/tripwire_driver.cpp)
set_target_properties(tripwire_driver PROPERTIES NO_SONAME ON LINK_OPTIONS "LINKER:-soname,libcuda.so.1")
target_link_libraries(tripwire_driver PRIVATE stridewise::stridewise)
add_dependencies(jit_test tripwire_driver)
target_compile_definitions(jit_test PRIVATE TRIPWIRE_LIBRARY="$<TARGET_FILE:tripwire_driver>")
add_run(jit host jit_test --test-suite=compiling)
add_run(jit.fork host jit_test --test-suite=forking)
add_run(jit gpu jit_test --gpu --test-suite=running)

# The simulator has the host compiler build each program too, behind a precompiled prelude.
set(prelude "${CMAKE_CURRENT_BINARY_DIR}/simulated_prelude.hpp")
file(CONFIGURE OUTPUT "${prelude}" CONTENT
  "#include \"${CMAKE_CURRENT_SOURCE_DIR}/simulator/kernel_language.hpp\"\n#include <stridewise/jit/prelude.hpp>\n")
file(GENERATE OUTPUT host_flags CONTENT "-std=c++17 -w -fPIC -fvisibility=hidden -fno-strict-aliasing
  \"-I$<JOIN:$<TARGET_PROPERTY:simulator,INCLUDE_DIRECTORIES>,\" \"-I>\"")
add_custom_command(OUTPUT "${prelude}.gch" DEPFILE prelude.d
  COMMAND "${CMAKE_CXX_COMPILER}" @host_flags -MD -MF prelude.d -MT "${prelude}.gch" -x c++-header "${prelude}")
add_library(simulated_libraries OBJECT simulator/libraries.cpp "${prelude}.gch")
target_link_libraries(simulated_libraries PUBLIC stridewise::jit)
target_compile_definitions(simulated_libraries PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}" HOST_PRELUDE="${prelude}"
  HOST_FLAGS_FILE="${CMAKE_CURRENT_BINARY_DIR}/host_flags")

# The last two compile each kernel both ways, which takes minutes.
foreach(name IN ITEMS jit_operand jit_parity jit_op)
  if(STRIDEWISE_SLOW_TESTS)
    add_executable(${name}_test ${name}_test.cu)
    target_link_libraries(${name}_test PRIVATE test_main stridewise::jit)
    add_run(${name} gpu ${name}_test --gpu)
  else()
    add_skipped(${name} gpu "STRIDEWISE_SLOW_TESTS is off")
  endif()
  if(STRIDEWISE_SLOW_TESTS OR name STREQUAL "jit_operand")
    add_simulated(${name} -fno-sanitize=undefined)
    target_link_libraries(${name}_simulated PRIVATE simulated_libraries)
    set_target_properties(${name}_simulated PROPERTIES ENABLE_EXPORTS ON)
    # ASan's records of NVRTC's allocations would take a quarter of the time.
    set_tests_properties(${name}.simulated PROPERTIES COST 100 ENVIRONMENT ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=4)
  else()
    add_skipped(${name} simulated "STRIDEWISE_SLOW_TESTS is off")
  endif()
endforeach()
if(STRIDEWISE_SLOW_TESTS)
  add_run(jit_operand.slow simulated jit_operand_simulated --gpu --test-suite=slow)
else()
  add_skipped(jit_operand.slow simulated "STRIDEWISE_SLOW_TESTS is off")
endif()

add_subdirectory(alone)
add_subdirectory(torch)
add_subdirectory(python)
add_subdirectory(package)
add_subdirectory(compile)
