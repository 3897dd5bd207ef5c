add_library(security_secrets STATIC secrets.c)
target_link_libraries(security_secrets PUBLIC control_fixture)
target_compile_definitions(security_secrets PRIVATE MAKE_CREDENTIALS="${CMAKE_CURRENT_SOURCE_DIR}/make-credentials")

dtf_add_c_test(admission native SOURCES admission.c LIBRARIES security_secrets)
dtf_add_test(admission_shm native test_admission shm)
# Only this plugin has memory keys to withhold.
dtf_add_test(admission_rdma rdma test_admission rdma)
dtf_add_c_test(credential_files native SOURCES credential_files.c LIBRARIES security_secrets dtf_rpc)
dtf_add_c_test(listening native SOURCES listening.c LIBRARIES control_fixture)
dtf_add_c_test(tls_at_exit native SOURCES exit.c LIBRARIES control_fixture dtf_rpc)
dtf_add_c_test(identity native SOURCES identity.c LIBRARIES control_fixture)
dtf_add_test(identity_shm native test_identity shm)
dtf_add_test(identity_rdma rdma test_identity rdma)
