# Each NAME.cpp is the program example_NAME, and a test. One that cannot run here exits with 77.

# Compiling an example takes longer than running it, and kernels are as fast either way.
add_compile_options($<$<CONFIG:Release>:-O0>)

file(GLOB examples CONFIGURE_DEPENDS *.cpp)
find_path(STB_INCLUDE_DIR stb/stb_image.h)
if(STB_INCLUDE_DIR)
  include_directories(SYSTEM ${STB_INCLUDE_DIR})
else()
  message(WARNING "Skipping the example optical_flow, which needs stb (libstb-dev).")
  list(FILTER examples EXCLUDE REGEX "optical_flow")
endif()
foreach(example ${examples})
  cmake_path(GET example STEM name)
  add_executable(example_${name} ${example})
  target_link_libraries(example_${name} PRIVATE Tenter::tenter)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

if(TENTER_WITH_LLVM)
  add_subdirectory(deploy)
endif()

# These need real weights, so tests/models runs their definitions on random ones.
foreach(name gpt2 minilm resnet)
  add_executable(example_${name} models/${name}.cpp)
  target_link_libraries(example_${name} PRIVATE Tenter::tenter nlohmann_json::nlohmann_json)
endforeach()
