# The Python and DLPack adapters, driven by pytest on the simulator.
set(script [[
import importlib.util, nanobind, sysconfig
torch = importlib.util.find_spec("torch").submodule_search_locations[0]
print(nanobind.__path__[0], sysconfig.get_path("include"), torch, sep=";")
]])
if(STRIDEWISE_PYTHON)
  execute_process(COMMAND "${STRIDEWISE_PYTHON}" -c "${script}" OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE
    ERROR_QUIET)
endif()
if(NOT folders)
  add_skipped(python python "there is no nanobind; tests/run --all installs it")
  return()
endif()
list(POP_FRONT folders nanobind python_include torch)

# Python cannot load ASan late, so this has a simulator of its own. One file of it compiles faster than six.
get_target_property(parts simulator SOURCES)
list(TRANSFORM parts REPLACE ".+" "#include \"${PROJECT_SOURCE_DIR}/tests/\\0\"\n")
string(JOIN "" parts ${parts})
file(CONFIGURE OUTPUT simulator.cpp CONTENT "${parts}")

add_library(python_simulated MODULE simulated.cpp "${CMAKE_CURRENT_BINARY_DIR}/simulator.cpp"
  "${nanobind}/src/nb_combined.cpp")
set_target_properties(python_simulated PROPERTIES PREFIX "" OUTPUT_NAME simulated)
target_compile_options(python_simulated PRIVATE -fvisibility=hidden -fno-strict-aliasing)
target_link_libraries(python_simulated PRIVATE stridewise::stridewise)
# PyTorch's folder has a copy of DLPack's header.
target_include_directories(python_simulated SYSTEM PRIVATE
  "${nanobind}/include" "${nanobind}/ext/robin_map/include" "${python_include}" "${torch}/include")

add_run(python python "${STRIDEWISE_PYTHON}" -m pytest -q -p no:cacheprovider "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(python.python PROPERTIES
  ENVIRONMENT_MODIFICATION "PYTHONPATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}")

# The manual's code. The host compiler checks it several times faster than nvcc would.
set(page "${PROJECT_SOURCE_DIR}/docs/interop.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page}")
file(READ "${page}" text)
string(REGEX MATCHALL "```cpp\n[^`]*```" blocks "${text}")
string(REPLACE "```;```cpp" "" blocks "${blocks}")
string(REGEX REPLACE "```(cpp)?" "" code "${blocks}")
file(CONFIGURE OUTPUT docs_interop.cpp CONTENT "@code@" @ONLY)
string(REGEX MATCH "#include <stridewise/dlpack.hpp>.*" example "${code}")  # which the tests also call
file(CONFIGURE OUTPUT docs_dlpack.cpp CONTENT "@example@" @ONLY)
target_sources(python_simulated PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/docs_dlpack.cpp")
set(folders "$<TARGET_PROPERTY:python_simulated,INCLUDE_DIRECTORIES>")
add_test(NAME compile.docs.interop COMMAND_EXPAND_LISTS
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++17 -fsyntax-only -fvisibility=hidden "-I$<JOIN:${folders},;-I>" docs_interop.cpp)
set_tests_properties(compile.docs.interop PROPERTIES LABELS compile)
