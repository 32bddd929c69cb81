# The headers, the library, a CMake package and a pkg-config file.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/selfgate)

write_basic_package_version_file(selfgateConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/selfgateConfig.cmake.in selfgateConfig.cmake @ONLY)
file(RELATIVE_PATH pkgconfig_to_prefix
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/selfgate.pc.in selfgate.pc @ONLY)

install(TARGETS selfgate EXPORT selfgateTargets)
install(DIRECTORY include/selfgate TYPE INCLUDE)
install(EXPORT selfgateTargets NAMESPACE selfgate:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/selfgateConfig.cmake
  ${PROJECT_BINARY_DIR}/selfgateConfigVersion.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/selfgate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
