add_executable(dtf-soak main.c faults.c growth.c ledger.c traffic.c)
target_link_libraries(dtf-soak PRIVATE dtf fault_tools PkgConfig::JANSSON)
set_target_properties(dtf-soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(dtf-soak dtf_rdma)

dtf_add_test(soak guest dtf-soak 25 1)
