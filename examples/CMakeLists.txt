add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE dtf)
set_target_properties(all_reduce PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
