# gRPC needs it too, so it is there already.
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET GLOBAL openssl)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(dtf_rpc STATIC ${sources})
target_include_directories(dtf_rpc SYSTEM PUBLIC ${GrpcCore_INCLUDE_DIR})
target_link_libraries(dtf_rpc PUBLIC dtf_host ${GrpcCore_LIBRARIES} PkgConfig::OPENSSL PkgConfig::PROTOBUF_C)
check_symbol_exists(gpr_set_log_function grpc/support/log.h HAVE_GPR_SET_LOG_FUNCTION)
if(HAVE_GPR_SET_LOG_FUNCTION)
  target_compile_definitions(dtf_rpc PRIVATE HAVE_GPR_SET_LOG_FUNCTION)
endif()
