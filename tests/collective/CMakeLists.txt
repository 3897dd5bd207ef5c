add_library(collective_fixture STATIC party.c)
target_link_libraries(collective_fixture PUBLIC control_fixture m)

dtf_add_c_test(collective_groups native SOURCES groups.c LIBRARIES collective_fixture)
dtf_add_c_test(collective_arithmetic native SOURCES arithmetic.c LIBRARIES collective_fixture ARGUMENTS shm)
dtf_add_c_test(collective_plan native LIBRARIES dtf
               SOURCES plan.c ${PROJECT_SOURCE_DIR}/control/collective/plan.c ${PROJECT_SOURCE_DIR}/control/collective/reduce.c)
target_compile_options(test_collective_plan PRIVATE -fopenmp-simd)

# These run over gRPC, and over the plugin that their argument names.
foreach(name results failures)
  dtf_add_c_test(collective_${name} native SOURCES ${name}.c LIBRARIES collective_fixture)
  dtf_add_test(collective_${name}_shm native test_collective_${name} shm)
endforeach()
dtf_add_test(collective_results_rdma rdma test_collective_results rdma)
dtf_repeat_over_rdma(collective_failures)

dtf_add_c_test(collective_wire native SOURCES wire.c LIBRARIES collective_fixture control_unary dtf_proto)
