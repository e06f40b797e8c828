# Tests of what the compilers make of the headers. They need no GPU.
set(include "${PROJECT_SOURCE_DIR}/include")
set(nvcc "${CMAKE_CUDA_COMPILER}" "-I${include}")
set(cxx "${CMAKE_CXX_COMPILER}" -std=c++17 "-I${include}")
foreach(folder IN LISTS CUDAToolkit_INCLUDE_DIRS)
  list(APPEND cxx -isystem "${folder}" -isystem "${folder}/cccl")
endforeach()

function(add_compile_test name)
  add_test(NAME "compile.${name}" COMMAND ${ARGN})
  set_tests_properties("compile.${name}" PROPERTIES LABELS compile)
  if("${ARGN}" MATCHES "-include.*(others|own)_headers")
    set_tests_properties("compile.${name}" PROPERTIES FIXTURES_REQUIRED precompiled)
  endif()
endfunction()

configure_file(others_headers.hpp . COPYONLY)
file(CONFIGURE OUTPUT own_headers.hpp CONTENT "#include <stridewise/stridewise.cuh>\n")
foreach(whose IN ITEMS others own)
  add_compile_test(precompile.${whose} ${cxx} -Wpedantic -x c++-header ${whose}_headers.hpp)
  set_tests_properties(compile.precompile.${whose} PROPERTIES FIXTURES_SETUP precompiled)
endforeach()
set(quick_cxx ${cxx} -Wpedantic -include others_headers.hpp -fsyntax-only -x c++)

# Each header alone. nvcc reads those with device code together; the host compiler is much quicker. The public
# ones, which between them include the rest, are also compiled as C++20 under PyTorch's flags. The adapters
# that need a Python package's headers are left to the programs that use them.
# So are the parts of jit.hpp, which include one another in a row.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${include}" "${include}/*")
list(FILTER headers EXCLUDE REGEX "^stridewise/(torch|python|jit/|dlpack\\.hpp)")
if(NOT TARGET stridewise_nccl)
  list(REMOVE_ITEM headers stridewise/nccl.cuh)
endif()
if(NOT STRIDEWISE_SLOW_TESTS)
  list(FILTER headers INCLUDE REGEX "^stridewise/(ops/|scalar/)?[^/]+$|/kernels\\.cuh$")
  add_skipped(inner_headers compile "STRIDEWISE_SLOW_TESTS is off")
endif()
foreach(header IN LISTS headers)
  string(MAKE_C_IDENTIFIER "${header}" name)
  file(CONFIGURE OUTPUT "${name}.cu" CONTENT "#include <${header}>\n")
  if(header MATCHES "(kernels|stridewise)\\.cuh$")
    set(command ${nvcc} -Werror=all-warnings -arch=sm_90 -ptx -o "${name}.ptx")
  elseif(header MATCHES "kernel/.*\\.cuh$")
    set(command ${quick_cxx} -Wall -Wextra -Werror -include "${PROJECT_SOURCE_DIR}/tests/simulator/kernel_language.hpp")
  elseif(header MATCHES "^stridewise/(scalar/)?[^/]+$")
    set(command ${cxx} -Wall -Wextra -Wpedantic -Werror -fsyntax-only -x c++)
  else()
    set(command ${quick_cxx} -Wall -Wextra -Werror)
  endif()
  add_compile_test("${header}.17" ${command} "${name}.cu")
  if(header MATCHES "^stridewise/[^/]+$")
    list(TRANSFORM command REPLACE "\\.ptx$" ".20.ptx")
    add_compile_test("${header}.20" ${command} -std=c++20 ${pytorch_flags} "${name}.cu")
  endif()
endforeach()

add_compile_test(layers "${CMAKE_COMMAND}" "-DLIBRARY=${include}/stridewise" -P "${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake")

foreach(order IN ITEMS FORWARD REVERSED)
  add_compile_test(together.${order} ${quick_cxx} -D${order} "${CMAKE_CURRENT_SOURCE_DIR}/together.cpp")
endforeach()

# nvcc hands a .cpp file straight to the host compiler, with some of its own macros.
add_compile_test(together.nvcc ${nvcc} -Xcompiler=-Wall,-Wextra,-Werror,-fsyntax-only -c
  "${CMAKE_CURRENT_SOURCE_DIR}/together.cpp")

set(misuse "${CMAKE_CURRENT_SOURCE_DIR}/misuse.cu")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${misuse}")
file(STRINGS "${misuse}" cases REGEX "MISUSE == .* expect ")
foreach(case IN LISTS cases)
  string(REGEX MATCH "== ([0-9]+) +// ([^ ]+) expect (.*)" parts "${case}")
  set(command ${cxx} -Wpedantic -include own_headers.hpp -fsyntax-only -x c++)
  if(CMAKE_MATCH_2 STREQUAL "nvcc")
    set(command ${nvcc} --extended-lambda -c -o "misuse_${CMAKE_MATCH_1}.o")
  endif()
  list(APPEND command "-DMISUSE=${CMAKE_MATCH_1}" "${misuse}")
  list(JOIN command "$<SEMICOLON>" command)
  add_compile_test("misuse.${CMAKE_MATCH_1}" "${CMAKE_COMMAND}" "-DCOMMAND=${command}" "-DEXPECTED=${CMAKE_MATCH_3}"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/expect_error.cmake")
endforeach()
add_compile_test(misuse.none ${nvcc} -Werror=all-warnings -c -o misuse.o "${misuse}")

# A shared library exports nothing that knows its kernels, which another's calls could be bound to.
add_compile_test(exports sh -c [["$@" -o exports.so && nm -DC exports.so]] sh ${nvcc} -arch=compute_90 -shared
  -Xcompiler=-fPIC "${PROJECT_SOURCE_DIR}/tests/support/library.cu")
set_tests_properties(compile.exports PROPERTIES PASS_REGULAR_EXPRESSION " T square"
  FAIL_REGULAR_EXPRESSION "stream_sink|typed_source|kernel_table|facts_of<|find_loaded|usual_tuning")

add_compile_test(instructions "${CMAKE_COMMAND}" "-DNVCC=${CMAKE_CUDA_COMPILER}" "-DINCLUDE=${include}"
  -P "${CMAKE_CURRENT_SOURCE_DIR}/instructions.cmake")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC reports a loop by its line, so find the one that precedes the functor's call.
  set(host_map "${include}/stridewise/host/map.hpp")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${host_map}")
  file(READ "${host_map}" source)
  string(REGEX REPLACE "f\\(inputs\\(j\\).*" "" source "${source}")
  string(REGEX MATCHALL "\n" newlines "${source}")
  list(LENGTH newlines line)
  add_compile_test(vectorised ${cxx} -O3 -fopt-info-vec-optimized -S "${CMAKE_CURRENT_SOURCE_DIR}/vectorised.cpp")
  set_tests_properties(compile.vectorised PROPERTIES PASS_REGULAR_EXPRESSION "host/map.hpp:${line}:[^\n]*loop vectorized")
endif()

# Each page's C++ blocks make one file. nvcc builds the guide's with no flag but the include path, and the host
# compiler the others'. The README's has a test of its own.
file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
list(FILTER pages EXCLUDE REGEX "/interop\\.md$")  # tests/python builds it
foreach(page IN LISTS pages)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page}")
  file(READ "${page}" text)
  if(text MATCHES "```cpp")
    cmake_path(GET page STEM name)
    string(REGEX MATCHALL "```cpp\n[^`]*```" blocks "${text}")
    string(REPLACE "```;```cpp" "" blocks "${blocks}")
    string(REGEX REPLACE "```(cpp)?" "" code "${blocks}")
    file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/docs_${name}.cu" "${code}")
    if(name STREQUAL "guide")
      add_compile_test("docs.${name}" ${nvcc} -c "docs_${name}.cu")
      set_tests_properties("compile.docs.${name}" PROPERTIES ENVIRONMENT "NVCC_APPEND_FLAGS=${CMAKE_CUDA_FLAGS}")
    elseif(NOT code MATCHES "stridewise/torch")
      add_compile_test("docs.${name}" ${cxx} -include "${PROJECT_SOURCE_DIR}/tests/simulator/kernel_language.hpp"
        -fsyntax-only -x c++ "docs_${name}.cu")
    elseif(STRIDEWISE_PYTHON)
      add_compile_test("docs.${name}" ${cxx} -std=c++20 -isystem "${STRIDEWISE_TORCH_ROOT}/include" -fsyntax-only -x c++
        "docs_${name}.cu")
    endif()
  endif()
endforeach()
