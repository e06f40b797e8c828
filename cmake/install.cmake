include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/stridewise")
set(version_file "${PROJECT_BINARY_DIR}/stridewise-config-version.cmake")
write_basic_package_version_file("${version_file}" COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS stridewise EXPORT stridewise-targets)
install(EXPORT stridewise-targets NAMESPACE stridewise:: DESTINATION "${package_dir}")
install(FILES cmake/stridewise-config.cmake cmake/dependencies.cmake cmake/jit.cmake cmake/torch.cmake "${version_file}"
  DESTINATION "${package_dir}")
install(FILES LICENSE TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME stridewise-${PROJECT_VERSION})
  include(CPack)
endif()
