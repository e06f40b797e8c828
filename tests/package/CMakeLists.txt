# The Python package, as pip installs it.
if(NOT STRIDEWISE_PYTHON)
  add_skipped(package package "there is no PyTorch, which tests/run --all installs")
  return()
endif()

# Where tests/run --all has installed NVIDIA's wheels, neither the build nor NVRTC takes anything from the Toolkit.
set(site "${CMAKE_CURRENT_BINARY_DIR}/site")
set(environment "PYTHONPATH=${site}" "STRIDEWISE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")
if(STRIDEWISE_PYTHON MATCHES "/build/venv/")
  set(options --config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON --config-settings=cmake.build-type=Debug)
  list(APPEND environment STRIDEWISE_HAS_WHEELS=1)
else()
  set(options --no-build-isolation)
endif()
add_run(package.install package
  "${STRIDEWISE_PYTHON}" -m pip install --no-deps --upgrade --target "${site}" ${options} "${PROJECT_SOURCE_DIR}")
add_run(package package "${STRIDEWISE_PYTHON}" -m pytest -q -rs -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(package.install.package PROPERTIES COST 100 FIXTURES_SETUP package)
set_tests_properties(package.package PROPERTIES COST 100 FIXTURES_REQUIRED package ENVIRONMENT "${environment}")
