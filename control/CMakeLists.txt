include(CheckSymbolExists)

pkg_check_modules(GRPC REQUIRED grpc)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
# Distributions ship the generator as a program of its own or as a plugin of protoc; both take these flags.
find_program(DTF_PROTOC NAMES protoc-c protoc REQUIRED)
# pkg-config also lists all that gRPC itself links, of which nothing is called from here.
find_library(DTF_GRPC_LIBRARY grpc HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)
find_library(DTF_GPR_LIBRARY gpr HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)

set(CMAKE_REQUIRED_INCLUDES ${GRPC_INCLUDE_DIRS})
set(CMAKE_REQUIRED_LIBRARIES ${DTF_GRPC_LIBRARY} ${DTF_GPR_LIBRARY})
check_symbol_exists(grpc_channel_create grpc/grpc.h HAVE_GRPC_CHANNEL_CREATE)
if(NOT HAVE_GRPC_CHANNEL_CREATE)
  # So that the check runs again after an upgrade.
  unset(HAVE_GRPC_CHANNEL_CREATE CACHE)
  message(FATAL_ERROR "gRPC in ${DTF_GRPC_LIBRARY} is too old: it has no grpc_channel_create. Use Debian 12, "
                      "Ubuntu 24.04 or later, or point PKG_CONFIG_PATH at a newer gRPC in a new build folder.")
endif()

add_subdirectory(config)
add_subdirectory(memory)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/proto)
file(MAKE_DIRECTORY ${generated})
foreach(name node worker)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${DTF_PROTOC} --c_out=${generated} -I${CMAKE_CURRENT_SOURCE_DIR}/proto ${name}.proto
    DEPENDS proto/${name}.proto
    VERBATIM)
endforeach()
add_library(dtf_proto STATIC ${generated}/node.pb-c.c ${generated}/worker.pb-c.c)
target_include_directories(dtf_proto SYSTEM PUBLIC ${generated})
target_link_libraries(dtf_proto PUBLIC PkgConfig::PROTOBUF_C)

add_library(dtf_rpc STATIC rpc/client.c rpc/message.c rpc/rpc.c)
target_include_directories(dtf_rpc SYSTEM PUBLIC ${GRPC_INCLUDE_DIRS})
target_link_libraries(dtf_rpc PUBLIC dtf_base PkgConfig::PROTOBUF_C ${DTF_GRPC_LIBRARY} ${DTF_GPR_LIBRARY})
check_symbol_exists(gpr_set_log_function grpc/support/log.h HAVE_GPR_SET_LOG_FUNCTION)
if(HAVE_GPR_SET_LOG_FUNCTION)
  target_compile_definitions(dtf_rpc PRIVATE HAVE_GPR_SET_LOG_FUNCTION)
endif()

add_library(dtf SHARED
  executor.c node.c peers.c pool.c table.c
  rpc/address.c rpc/server.c
  service/device.c service/handshake.c service/services.c service/stats.c service/stream_receiver.c
  service/stream_sender.c service/worker.c
  transfer/blocking.c transfer/expectations.c transfer/file.c transfer/local.c transfer/plugin_requests.c
  transfer/publish.c transfer/receive.c transfer/rendezvous.c transfer/send.c transfer/tensor.c)
target_link_libraries(dtf PUBLIC dtf_headers PRIVATE dtf_config dtf_arena dtf_loader dtf_rpc dtf_proto dtf_base)
target_compile_definitions(dtf PRIVATE DTF_VERSION="${PROJECT_VERSION}")
# gRPC keeps a pointer to our log function, so the library must never be unloaded.
target_link_options(dtf PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libdtf.map LINKER:-z,nodelete)
set_target_properties(dtf PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                     LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libdtf.map)
