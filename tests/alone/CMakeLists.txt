# Every reducer and every ready functor alone. These get real device code even where other tests' is only checked.
string(REPLACE --fdevice-syntax-only "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
string(REPLACE -virtual "" CMAKE_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
foreach(name IN ITEMS losses maps norms reducers softmax)
  add_gpu_program(${name})
  add_run(${name} host ${name}_test)
endforeach()
