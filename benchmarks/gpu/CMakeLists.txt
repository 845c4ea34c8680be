# The GPU workloads: a library that Python can load, and a program that needs no Python.
add_library(gpu_workloads SHARED workloads.cpp matmul_schedules.cpp bridge.cpp)
target_link_libraries(gpu_workloads PUBLIC tenter PRIVATE nlohmann_json::nlohmann_json)

add_executable(gpu_benchmark main.cpp workloads.cpp matmul_schedules.cpp)
target_link_libraries(gpu_benchmark PRIVATE tenter_internals)

add_executable(gpu_probe probes_main.cpp probes.cpp)
target_link_libraries(gpu_probe PRIVATE tenter_internals)
