# The library, and what it depends on.
set(missing "")
macro(find_or_note debian_package name)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    string(APPEND missing " ${debian_package}")
  endif()
endmacro()
find_package(Threads REQUIRED)
find_or_note(libfmt-dev fmt)
find_or_note(libtbb-dev TBB)
find_or_note(nlohmann-json3-dev nlohmann_json)
find_or_note(libboost-context-dev Boost CONFIG COMPONENTS context)
if(TENTER_WITH_LLVM)
  find_or_note(llvm-19-dev LLVM CONFIG HINTS /usr/lib/llvm-19 /usr/lib/llvm-22)
endif()
if(missing)
  message(FATAL_ERROR "Tenter needs libraries that were not found. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install${missing}\nElsewhere, install what those packages provide.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp)
if(TENTER_WITH_LLVM)
  list(FILTER sources EXCLUDE REGEX "^src/codegen/no_llvm/")
else()
  list(FILTER sources EXCLUDE REGEX "^src/codegen/llvm/")
endif()

add_library(tenter_objects OBJECT ${sources})
tenter_unity(tenter_objects)
set_target_properties(tenter_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(tenter_objects PRIVATE $<$<CONFIG:Release>:$<IF:$<BOOL:${TENTER_SANITIZE}>,-O1,-O2>>)
target_include_directories(tenter_objects PUBLIC include src)
target_link_libraries(tenter_objects
  PUBLIC fmt::fmt TBB::tbb Threads::Threads Boost::context nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# No static is destroyed, so the library is never unloaded. See src/support/at_exit.h.
target_link_options(tenter_objects INTERFACE LINKER:--wrap=__cxa_atexit,--wrap=atexit)

add_library(tenter SHARED)
add_library(Tenter::tenter ALIAS tenter)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(tenter PROPERTIES LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(tenter PUBLIC cxx_std_20)
target_include_directories(tenter PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tenter PUBLIC fmt::fmt PRIVATE tenter_objects)
target_link_options(tenter PRIVATE LINKER:-z,nodelete LINKER:--version-script=${exports})

# The same objects, for programs that need more than the shared library exports. They cannot start
# the tuner's worker.
add_library(tenter_internals STATIC EXCLUDE_FROM_ALL)
target_link_libraries(tenter_internals PUBLIC tenter_objects)

if(TENTER_WITH_LLVM)
  # LLVM's package accepts no range of versions.
  if(LLVM_VERSION_MAJOR LESS 19)
    message(FATAL_ERROR "Tenter needs LLVM 19 or later, but ${LLVM_DIR} has ${LLVM_VERSION}. "
      "Set LLVM_DIR, or build without the CPU back end: -DTENTER_WITH_LLVM=OFF.")
  endif()
  target_include_directories(tenter_objects SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  target_link_libraries(tenter_objects PRIVATE LLVM)
endif()

# The tuner starts this program, which it looks for beside the library.
add_executable(tenter-worker src/tune/worker_main.c)
target_link_libraries(tenter-worker PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(tenter tenter-worker)
