# Installs the library, its headers and the CMake package Tenter.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tenter)
install(TARGETS tenter EXPORT TenterTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tenter-worker DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/tenter TYPE INCLUDE)
install(EXPORT TenterTargets NAMESPACE Tenter:: DESTINATION ${package_folder})
write_basic_package_version_file(TenterConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/TenterConfig.cmake ${PROJECT_BINARY_DIR}/TenterConfigVersion.cmake
  DESTINATION ${package_folder})

# So that an LLVM outside the loader's path is found after installing, too.
set_target_properties(tenter PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
