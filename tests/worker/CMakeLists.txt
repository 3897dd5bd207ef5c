dtf_add_c_test(worker_service native SOURCES worker_service.c LIBRARIES control_fixture dtf_rpc dtf_proto)
