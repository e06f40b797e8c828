foreach(name IN ITEMS adamw_8bit clip_and_step demo graph top_two)
  add_executable(${name} ${name}.cu)
  target_link_libraries(${name} PRIVATE stridewise::stridewise stridewise_openmp)
endforeach()

add_custom_target(run_demo COMMAND demo USES_TERMINAL)

if(TARGET stridewise_nccl)
  add_executable(distributed distributed.cu)
  target_link_libraries(distributed PRIVATE stridewise::stridewise stridewise_nccl)
endif()
