# Every reducer and every ready functor alone. These get PTX even where other tests' device code is only checked.
string(REPLACE --fdevice-syntax-only "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
foreach(name IN ITEMS losses maps norms reducers softmax)
  add_gpu_program(${name})
  add_run(${name} host ${name}_test)
endforeach()
