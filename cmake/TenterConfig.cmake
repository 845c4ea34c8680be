# What find_package(Tenter) reads. It defines Tenter::tenter.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
include(${CMAKE_CURRENT_LIST_DIR}/TenterTargets.cmake)
