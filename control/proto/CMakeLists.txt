file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
set(generated)
foreach(proto IN LISTS protos)
  get_filename_component(name ${proto} NAME_WE)
  add_custom_command(
    OUTPUT ${name}.pb-c.c ${name}.pb-c.h
    COMMAND ${DTF_PROTOC} --c_out=${CMAKE_CURRENT_BINARY_DIR} -I${CMAKE_CURRENT_SOURCE_DIR} ${proto}
    DEPENDS ${protos}
    VERBATIM)
  list(APPEND generated ${name}.pb-c.c)
endforeach()
add_library(dtf_proto STATIC ${generated})
target_include_directories(dtf_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(dtf_proto PUBLIC PkgConfig::PROTOBUF_C)
