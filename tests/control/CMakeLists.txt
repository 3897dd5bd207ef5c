add_library(control_fixture STATIC fixture.c team.c)
target_link_libraries(control_fixture PUBLIC dtf dtf_base PkgConfig::CMOCKA PkgConfig::JANSSON)
add_dependencies(control_fixture dtf_rdma dtf_shm)
add_library(control_unary STATIC unary.c)
target_link_libraries(control_unary PUBLIC dtf_rpc)

dtf_add_c_test(node native SOURCES node.c LIBRARIES control_fixture)
dtf_add_c_test(liveness native SOURCES liveness.c LIBRARIES control_fixture)
dtf_add_c_test(fork native SOURCES fork.c LIBRARIES control_fixture ARGUMENTS shm)
dtf_add_c_test(names native SOURCES names.c LIBRARIES control_fixture ${CMAKE_DL_LIBS})
set_target_properties(test_names PROPERTIES ENABLE_EXPORTS ON)
dtf_add_c_test(walks native
               SOURCES walks.c)

dtf_add_c_test(registration native SOURCES registration.c LIBRARIES control_fixture)
target_compile_definitions(test_registration PRIVATE FIXTURE_PLUGIN="$<TARGET_FILE:fixture_first>")
add_dependencies(test_registration fixture_first)

# These run over gRPC, and over the plugin that their argument names.
foreach(name transfer publish cluster_update cycles watching)
  dtf_add_c_test(${name} native SOURCES ${name}.c LIBRARIES control_fixture)
  dtf_add_test(${name}_shm native test_${name} shm)
endforeach()
dtf_add_test(transfer_rdma rdma test_transfer rdma)
dtf_add_test(publish_rdma rdma test_publish rdma)
dtf_repeat_over_rdma(cluster_update)
dtf_repeat_over_rdma(cycles)
dtf_add_c_test(fetch_cost rdma SOURCES fetch_cost.c LIBRARIES control_fixture ARGUMENTS rdma)
dtf_add_test(fetch_cost_shm native test_fetch_cost shm)
dtf_add_c_test(fairness native SOURCES fairness.c LIBRARIES control_fixture ARGUMENTS shm)
dtf_repeat_over_rdma(fairness)

dtf_add_test(example_shm native ${CMAKE_CURRENT_SOURCE_DIR}/example.sh $<TARGET_FILE:all_reduce> shm)
dtf_add_test(example_rdma rdma ${CMAKE_CURRENT_SOURCE_DIR}/example.sh $<TARGET_FILE:all_reduce> rdma)
dtf_add_c_test(example_alone native SOURCES example_alone.c LIBRARIES control_fixture
               ARGUMENTS $<TARGET_FILE:all_reduce>)
