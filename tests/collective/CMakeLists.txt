add_library(collective_fixture STATIC party.c)
target_link_libraries(collective_fixture PUBLIC control_fixture m)

# These run over gRPC, and over the plugin that their argument names.
foreach(name results)
  dtf_add_c_test(collective_${name} native SOURCES ${name}.c LIBRARIES collective_fixture)
  dtf_add_test(collective_${name}_shm native test_collective_${name} shm)
  dtf_add_test(collective_${name}_rdma rdma test_collective_${name} rdma)
endforeach()
