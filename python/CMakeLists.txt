# The Python package's binaries: the library, with LLVM inside it, and the module over that.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Tenter needs Python's headers. On Debian or Ubuntu, install python3-dev.")
endif()
find_package(nanobind CONFIG REQUIRED)

set(TENTER_ARCHIVE "" CACHE FILEPATH "Another build's libtenter_internals.a, to save compiling it")
set(archive ${TENTER_ARCHIVE})
if(NOT archive)
  set(archive $<TARGET_FILE:tenter_internals>)
endif()

# Other packages bring other LLVMs into the process, so ours is linked statically, and hidden.
llvm_map_components_to_libnames(llvm X86CodeGen X86AsmParser AArch64CodeGen AArch64AsmParser
  OrcJIT OrcDebugging Passes ObjCopy)
# Those name two libraries whose headers llvm-19-dev does not bring, and which we do not need.
function(link_without_headers target file)
  if(NOT TARGET ${target})
    find_library(${file}_PATH ${file} REQUIRED)
    add_library(${target} SHARED IMPORTED GLOBAL)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${file}_PATH})
  endif()
endfunction()
link_without_headers(zstd::libzstd_shared libzstd.so.1)
link_without_headers(ZLIB::ZLIB libz.so.1)
get_target_property(dependencies tenter_objects LINK_LIBRARIES)
list(REMOVE_ITEM dependencies LLVM)

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(tenter-python SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_include_directories(tenter-python PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tenter-python
  PUBLIC fmt::fmt PRIVATE -Wl,--whole-archive ${archive} -Wl,--no-whole-archive ${dependencies} ${llvm})
target_link_options(tenter-python PRIVATE
  $<TARGET_PROPERTY:tenter,LINK_OPTIONS> LINKER:--no-undefined,--as-needed,--gc-sections)
add_dependencies(tenter-python tenter-worker)
if(NOT TENTER_ARCHIVE)
  add_dependencies(tenter-python tenter_internals)
endif()

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_DOMAIN tenter NB_SUPPRESS_WARNINGS ${bindings})
tenter_unity(_core)
target_compile_definitions(_core PRIVATE TENTER_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE tenter-python Boost::headers)

# An RPATH, unlike a RUNPATH, lets the interpreter's own take part. conda's finds a libstdc++ that
# is newer than the system's, and its PyTorch cannot be imported after the older one.
foreach(target _core tenter-python)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set(package ${PROJECT_BINARY_DIR}/tenter)
set_target_properties(_core tenter-python tenter-worker PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} RUNTIME_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)

nanobind_add_stub(stubs MODULE tenter._core PYTHON_PATH ${PROJECT_BINARY_DIR} DEPENDS _core
  RECURSIVE INCLUDE_PRIVATE OUTPUT_PATH ${package} OUTPUT ${package}/_core/__init__.pyi)

install(TARGETS _core tenter-python tenter-worker DESTINATION tenter)
install(DIRECTORY ${package}/_core DESTINATION tenter)
