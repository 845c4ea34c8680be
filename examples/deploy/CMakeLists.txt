# Exports a kernel as a step of the build, and calls it from C and from Python.
add_executable(example_export_softmax export_softmax.cpp)
target_link_libraries(example_export_softmax PRIVATE Tenter::tenter)

set(softmax ${CMAKE_CURRENT_BINARY_DIR}/softmax)
add_custom_command(OUTPUT ${softmax}.o ${softmax}.so ${softmax}.h
  COMMAND example_export_softmax ${softmax}.o
  COMMAND example_export_softmax ${softmax}.so
  DEPENDS example_export_softmax)

add_executable(example_call_softmax call_softmax.c ${softmax}.h ${softmax}.o)
target_include_directories(example_call_softmax PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_call_softmax PRIVATE m Threads::Threads)
add_test(NAME example_call_softmax COMMAND example_call_softmax)

function(has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy" RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(TENTER_PYTHON python3 VALIDATOR has_numpy)
add_test(NAME example_call_softmax_py
  COMMAND ${TENTER_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/call_softmax.py ${softmax}.so)
if(NOT TENTER_PYTHON)
  set_tests_properties(example_call_softmax_py PROPERTIES DISABLED TRUE)
endif()
