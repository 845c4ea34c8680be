# One test program, FOLDER_tests, for each folder that has *_test.cpp files.

# Compiling tests takes longer than running them, and kernels are as fast either way.
add_compile_options($<$<CONFIG:Release>:-O0>)

find_package(Catch2 REQUIRED)
add_library(test_main STATIC main.cpp)
target_include_directories(test_main PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_main PUBLIC Catch2::Catch2)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
target_include_directories(test_main SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})

# Adds the test `name`, which runs the tests of `folder` that the other arguments pick.
function(add_tests name folder)
  add_test(NAME ${name} COMMAND ${folder}_tests --order decl ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "None failed, but some were skipped")
endfunction()

# These use the shared library, as programs do. The others may use internals.
set(public_folders gpu_workloads models ops tune)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder ${folders})
  file(GLOB_RECURSE tests CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT tests)
    continue()
  endif()
  add_executable(${folder}_tests ${tests})
  tenter_unity(${folder}_tests)
  if(folder IN_LIST public_folders)
    target_link_libraries(${folder}_tests PRIVATE tenter test_main)
  else()
    target_link_libraries(${folder}_tests PRIVATE tenter_internals test_main)
  endif()

  # The tests with each [needs_THING] tag run apart, so that a skip hides no other result.
  set(needs "")
  foreach(test ${tests})
    file(READ ${test} text)
    string(REGEX MATCHALL "\\[needs_[a-z0-9_]+\\]" tags "${text}")
    list(APPEND needs ${tags})
  endforeach()
  list(REMOVE_DUPLICATES needs)
  set(others "~[.]")
  foreach(tag ${needs})
    string(REGEX REPLACE "[][]" "" need ${tag})
    add_tests(${folder}_${need} ${folder} ${tag})
    string(APPEND others "~${tag}")
  endforeach()
  add_tests(${folder} ${folder} ${others})
endforeach()

# ctest starts with these, or one of them would be left running alone.
set_tests_properties(fuzz ops autoschedule PROPERTIES COST 100)

# Users copy the stages of attention, so those must compile against the public headers alone.
file(CONFIGURE OUTPUT attention_copy.cpp CONTENT "#include \"${PROJECT_SOURCE_DIR}/src/ops/attention_stages.h\"\n")
add_library(attention_copy OBJECT ${CMAKE_CURRENT_BINARY_DIR}/attention_copy.cpp)
target_link_libraries(attention_copy PRIVATE tenter)

# The fuzzer. Other tests use its random programs.
add_library(fuzzer STATIC fuzz/fuzzer.cpp fuzz/moves.cpp fuzz/narrow.cpp fuzz/products.cpp fuzz/program.cpp
  fuzz/stand_ins.cpp fuzz/to_cpp.cpp)
target_include_directories(fuzzer SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
tenter_unity(fuzzer)
target_link_libraries(fuzzer PUBLIC tenter_internals Catch2::Catch2)
target_include_directories(fuzzer PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
add_executable(tenter_fuzz fuzz/main.cpp)
target_link_libraries(tenter_fuzz PRIVATE fuzzer)
target_link_libraries(fuzz_tests PRIVATE fuzzer)
target_link_libraries(autodiff_tests PRIVATE fuzzer)
target_link_libraries(narrow_tests PRIVATE fuzzer)
target_link_libraries(scans_tests PRIVATE fuzzer)

# It has the driver's name, so Tenter's loader finds it already open. It lies in a folder of its
# own, where no other program looks.
add_library(stand_in_driver SHARED cuda_driver/stand_in.cpp)
set_target_properties(stand_in_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
target_link_libraries(cuda_driver_tests PRIVATE stand_in_driver)

# Stand-ins for NVRTC, laid out as NVIDIA's wheels are.
set(wheel ${CMAKE_CURRENT_BINARY_DIR}/wheel)
foreach(major 12 13)
  add_library(nvrtc_${major} SHARED cuda_driver/stand_in_nvrtc.cpp)
  add_library(builtins_${major} SHARED cuda_driver/stand_in_nvrtc.cpp)
  target_compile_definitions(nvrtc_${major} PRIVATE MAJOR=${major})
  set_target_properties(nvrtc_${major} PROPERTIES OUTPUT_NAME nvrtc SUFFIX .so.${major})
  set_target_properties(builtins_${major} PROPERTIES OUTPUT_NAME nvrtc-builtins SUFFIX .so.${major}.4)
  set_target_properties(nvrtc_${major} builtins_${major} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${wheel}/lib)
  add_dependencies(cuda_driver_tests nvrtc_${major} builtins_${major})
endforeach()
# The loader stops at these empty files, and so finds no real NVRTC.
set(no_nvrtc ${CMAKE_CURRENT_BINARY_DIR}/no_nvrtc)
file(WRITE ${no_nvrtc}/libnvrtc.so.12 "")
file(WRITE ${no_nvrtc}/libnvrtc.so.13 "")
add_test(NAME nvrtc_wheel COMMAND cuda_driver_tests "[wheel]")
set_tests_properties(nvrtc_wheel PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${no_nvrtc};CUDA_HOME=set:${wheel}")

# Builds for CUDA while the process exits. NVRTC, and a build that is cut short, then leak.
add_executable(cuda_at_exit cuda_driver/at_exit.cpp)
target_link_libraries(cuda_at_exit PRIVATE tenter)
add_test(NAME cuda_at_exit COMMAND cuda_at_exit)
add_test(NAME cuda_exit_mid_build COMMAND cuda_at_exit thread)
set_tests_properties(cuda_at_exit cuda_exit_mid_build PROPERTIES SKIP_RETURN_CODE 77
  ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

# The messages for a missing driver and NVRTC, on any machine.
set(no_cuda ${CMAKE_CURRENT_BINARY_DIR}/no_cuda)
file(WRITE ${no_cuda}/libcuda.so.1 "")
add_tests(no_cuda emulator "targets: *")
set_tests_properties(no_cuda PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${no_cuda}:${no_nvrtc};CUDA_HOME=set:${no_cuda};ON_GPU=unset:")

target_include_directories(models_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(models_tests PRIVATE nlohmann_json::nlohmann_json)

set(workloads ${PROJECT_SOURCE_DIR}/benchmarks/gpu)
target_sources(gpu_workloads_tests PRIVATE ${workloads}/workloads.cpp ${workloads}/matmul_schedules.cpp)
target_include_directories(gpu_workloads_tests PRIVATE ${workloads})
target_sources(cuda_tests PRIVATE ${workloads}/probes.cpp)
target_include_directories(cuda_tests PRIVATE ${workloads})

target_compile_definitions(schedule_tests PRIVATE TENTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_definitions(scans_tests PRIVATE TENTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_definitions(deploy_tests PRIVATE TENTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_definitions(release_tests PRIVATE TENTER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# It stands in for two functions of the C library, which the libraries that it loads must see.
add_executable(process_scenarios process/scenarios.cpp)
set_target_properties(process_scenarios PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(process_scenarios PRIVATE tenter ${CMAKE_DL_LIBS})
add_executable(process_host process/host.c)
target_link_libraries(process_host PRIVATE ${CMAKE_DL_LIBS})
add_library(process_plugin MODULE process/plugin.cpp)
target_link_libraries(process_plugin PRIVATE tenter)
add_dependencies(process_tests process_scenarios process_host process_plugin)
target_compile_definitions(process_tests PRIVATE TENTER_SCENARIOS="$<TARGET_FILE:process_scenarios>"
  TENTER_HOST="$<TARGET_FILE:process_host>" TENTER_PLUGIN="$<TARGET_FILE:process_plugin>")
