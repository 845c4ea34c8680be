cmake_minimum_required(VERSION 3.25)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
project(Tenter VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "A tensor-expression compiler with a schedule language")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

# A build with symbols is for editing, so it compiles file by file.
string(REGEX MATCH "Debug|None" for_editing "${CMAKE_BUILD_TYPE}")
string(COMPARE EQUAL "${for_editing}" "" for_use)
option(TENTER_UNITY "Compile each folder as one file, which makes a first build much faster" ${for_use})
option(TENTER_WITH_LLVM "Build the CPU back end" ON)
option(TENTER_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(TENTER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TENTER_BUILD_BENCHMARKS "Build the benchmarks" OFF)

include(cmake/compiler.cmake)
include(cmake/library.cmake)
if(SKBUILD)  # pip is building the Python package
  add_subdirectory(python)
  return()
endif()
include(cmake/install.cmake)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
  option(BUILD_TESTING "Build the tests and the examples" ON)
  if(BUILD_TESTING)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(examples)
  endif()
  if(TENTER_BUILD_BENCHMARKS)
    add_subdirectory(benchmarks)
  endif()
endif()
