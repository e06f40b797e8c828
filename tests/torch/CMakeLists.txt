# The tests that need PyTorch, which tests/run looks for.
set(STRIDEWISE_PYTHON "" CACHE FILEPATH "A Python with PyTorch, pytest, ninja and scikit-build-core")
if(NOT STRIDEWISE_PYTHON)
  add_skipped(torch torch "there is no PyTorch, which tests/run --all installs")
  return()
endif()

stridewise_find_torch("${STRIDEWISE_PYTHON}")
add_executable(torch_test torch_test.cu)
target_link_libraries(torch_test PRIVATE test_main stridewise::torch)
add_run(torch host torch_test)
if(STRIDEWISE_SLOW_TESTS)
  add_run(torch gpu torch_test --gpu)
else()
  set_source_files_properties(torch_test.cu PROPERTIES LANGUAGE CXX)
  target_link_libraries(torch_test PRIVATE CUDA::cudart_static)
  add_skipped(torch gpu "STRIDEWISE_SLOW_TESTS is off")
endif()

# Where no GPU would run them, the extension's kernels are not worth the minutes that nvcc would take.
set(site "${CMAKE_CURRENT_BINARY_DIR}/site")
set(extension "${PROJECT_SOURCE_DIR}/examples/torch_extension")
set(options "--config-settings=build-dir=${CMAKE_CURRENT_BINARY_DIR}/extension")
if(NOT has_gpu)
  foreach(setting IN ITEMS STRIDEWISE_OPS_CUDA=OFF CMAKE_CXX_FLAGS_RELEASE=-O0 CMAKE_UNITY_BUILD=ON CMAKE_UNITY_BUILD_BATCH_SIZE=0)
    list(APPEND options --config-settings=cmake.define.${setting})
  endforeach()
endif()
add_run(extension.install torch
  "${STRIDEWISE_PYTHON}" -m pip install --no-build-isolation --no-deps --upgrade --target "${site}" ${options} "${extension}")
set(pytest "${STRIDEWISE_PYTHON}" -m pytest -q -rs -p no:cacheprovider)
add_run(extension torch ${pytest} "${extension}/tests")
add_run(distributed torch ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_distributed.py")
add_run(readme torch ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_readme.py")
add_run(docs torch ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_docs.py")
add_run(export torch ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_export.py")

cmake_path(GET STRIDEWISE_PYTHON PARENT_PATH programs)
set_tests_properties(extension.install.torch extension.torch distributed.torch readme.torch docs.torch export.torch
  PROPERTIES COST 100
  ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${programs};PYTHONPATH=path_list_prepend:${site}:${PROJECT_SOURCE_DIR}/python")
set_tests_properties(readme.torch PROPERTIES ENVIRONMENT "NVCC_APPEND_FLAGS=${CMAKE_CUDA_FLAGS}")
set_tests_properties(extension.install.torch PROPERTIES FIXTURES_SETUP extension)
set_tests_properties(extension.torch distributed.torch export.torch PROPERTIES FIXTURES_REQUIRED extension)

file(GLOB kernels CONFIGURE_DEPENDS operators/*.cu)
add_library(operators MODULE operators/library.cpp ${kernels})
target_link_libraries(operators PRIVATE stridewise::torch stridewise::jit)
if(NOT STRIDEWISE_SLOW_TESTS)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  set_target_properties(operators PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
add_run(operators torch ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_operators.py" "${CMAKE_CURRENT_SOURCE_DIR}/test_quantized.py"
  "${CMAKE_CURRENT_SOURCE_DIR}/test_ids.py" "${CMAKE_CURRENT_SOURCE_DIR}/test_scans.py" "${CMAKE_CURRENT_SOURCE_DIR}/test_selection.py")
set_tests_properties(operators.torch PROPERTIES COST 100
  ENVIRONMENT "STRIDEWISE_OPERATORS_LIBRARY=$<TARGET_FILE:operators>;TORCHINDUCTOR_VEC_ISA_OK=0")

# PyTorch's operator samples import expecttest.
execute_process(COMMAND "${STRIDEWISE_PYTHON}" -c "import expecttest" RESULT_VARIABLE lacks_expecttest ERROR_QUIET)
if(lacks_expecttest)
  add_skipped(samples torch "there is no expecttest, which tests/run --all installs")
else()
  add_library(samples MODULE samples.cpp)
  target_link_libraries(samples PRIVATE stridewise::stridewise)
  target_compile_options(samples PRIVATE -O0)
  add_run(samples torch ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_samples.py")
  set_tests_properties(samples.torch PROPERTIES ENVIRONMENT "STRIDEWISE_SAMPLES_LIBRARY=$<TARGET_FILE:samples>")
endif()
