include("${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/stridewise-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/jit.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/torch.cmake")
