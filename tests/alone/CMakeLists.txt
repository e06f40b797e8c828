# Every reducer and every ready functor alone. All but the two slowest get PTX even where other tests' device code is only checked.
string(REGEX MATCH --fdevice-syntax-only only_check "${CMAKE_CUDA_FLAGS}")
string(REPLACE --fdevice-syntax-only "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
foreach(name IN ITEMS losses maps norms reducers softmax)
  add_gpu_program(${name})
  add_run(${name} host ${name}_test)
endforeach()
target_compile_options(losses_test PRIVATE ${only_check})
target_compile_options(norms_test PRIVATE ${only_check})
