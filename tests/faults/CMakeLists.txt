add_library(fault_tools STATIC links.c usage.c)
target_link_libraries(fault_tools PUBLIC dtf_base PkgConfig::CMOCKA)

add_library(puppets STATIC pattern.c puppet.c puppet_node.c)
target_link_libraries(puppets PUBLIC control_fixture fault_tools)

dtf_add_c_test(faults_peers native SOURCES peers.c LIBRARIES puppets ARGUMENTS shm)
dtf_add_test(faults_peers_rdma guest test_faults_peers rdma)
dtf_add_c_test(faults_setup guest SOURCES setup.c LIBRARIES puppets ARGUMENTS rdma)

dtf_add_c_test(faults_pauses native SOURCES pauses.c LIBRARIES puppets ARGUMENTS shm)
dtf_add_test(faults_pauses_grpc native test_faults_pauses grpc)
dtf_add_test(faults_pauses_rdma rdma test_faults_pauses rdma)
dtf_add_c_test(faults_disk native SOURCES disk.c LIBRARIES control_fixture)
set_target_properties(test_faults_disk PROPERTIES ENABLE_EXPORTS ON)
dtf_add_test(faults_disk_shm native test_faults_disk shm)
dtf_add_test(faults_disk_rdma rdma test_faults_disk rdma)

# The sanitizers have threads of their own that wake, and shadow every mapping.
if(NOT DTF_SANITIZE)
  dtf_add_c_test(faults_idle native SOURCES idle.c LIBRARIES puppets ARGUMENTS shm)
  dtf_add_test(faults_idle_rdma rdma test_faults_idle rdma)
  dtf_add_c_test(faults_huge native SOURCES huge.c LIBRARIES puppets ARGUMENTS shm)
endif()
