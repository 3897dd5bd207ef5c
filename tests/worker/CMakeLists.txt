dtf_add_c_test(worker_service native SOURCES worker_service.c LIBRARIES control_fixture control_unary dtf_proto)
dtf_add_c_test(worker_frozen_reader native SOURCES frozen_reader.c LIBRARIES control_fixture control_unary dtf_proto)
dtf_add_c_test(worker_request_ids native
               SOURCES request_ids.c ${PROJECT_SOURCE_DIR}/control/transfer/request_ids.c)
# Under ThreadSanitizer it takes a minute, on paths that the others cover.
if(NOT DTF_SANITIZE MATCHES thread)
  dtf_add_c_test(worker_limits native SOURCES limits.c LIBRARIES control_fixture ARGUMENTS shm)
endif()

# These run over gRPC, and over the plugin that their argument names.
foreach(name status steps)
  dtf_add_c_test(worker_${name} native SOURCES ${name}.c LIBRARIES control_fixture)
  dtf_add_test(worker_${name}_shm native test_worker_${name} shm)
  dtf_repeat_over_rdma(worker_${name})
endforeach()

# Over gRPC, 100,000 take 40 s and 3 GB.
dtf_add_c_test(worker_backlog native SOURCES backlog.c LIBRARIES control_fixture ARGUMENTS grpc 4000)
dtf_add_test(worker_backlog_shm native test_worker_backlog shm 100000)
dtf_add_test(worker_backlog_rdma rdma test_worker_backlog rdma 100000)
