cmake_minimum_required(VERSION 3.25)
project(Tenter VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Werror)

find_package(fmt REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost REQUIRED COMPONENTS context)
find_package(LLVM 19.1 REQUIRED CONFIG)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tenter SHARED ${sources})
target_include_directories(tenter PUBLIC include src)
target_include_directories(tenter SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tenter PUBLIC fmt::fmt
  PRIVATE LLVM TBB::tbb Threads::Threads Boost::context nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# One test program for each folder under tests/.
add_library(test_main STATIC tests/main.cpp)
target_include_directories(test_main PUBLIC tests)
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/*)
foreach(folder ${folders})
  file(GLOB tests CONFIGURE_DEPENDS tests/${folder}/*_test.cpp)
  if(tests)
    add_executable(${folder}_tests ${tests})
    target_link_libraries(${folder}_tests PRIVATE tenter test_main)
  endif()
endforeach()
