# Tenter's side of the CPU benchmarks, which benchmarks/run loads into Python beside the peers.
add_library(tenter_side MODULE cpu/by_hand.cpp cpu/definitions.cpp cpu/models.cpp cpu/tenter_side.cpp)
set_target_properties(tenter_side PROPERTIES PREFIX "")
target_include_directories(tenter_side PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(tenter_side PRIVATE tenter nlohmann_json::nlohmann_json)

add_executable(profile_decoding cpu/profile_decoding.cpp)
target_link_libraries(profile_decoding PRIVATE tenter)

add_executable(model_costs cpu/model_costs.cpp)
target_include_directories(model_costs PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(model_costs PRIVATE tenter nlohmann_json::nlohmann_json)

add_subdirectory(gpu)
