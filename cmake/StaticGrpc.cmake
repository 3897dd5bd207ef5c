# Links gRPC and OpenSSL into libdtf, whose version script hides them, so that no other copy in the process can
# take their place. Debian's archives of Abseil and RE2 are not position independent, so those stay shared, and
# scripts/build-wheel has them bundled.
pkg_check_modules(GRPC_NEEDS REQUIRED grpc)
list(FILTER GRPC_NEEDS_LIBRARIES INCLUDE REGEX "^absl_")
list(REMOVE_DUPLICATES GRPC_NEEDS_LIBRARIES)
set(archives grpc gpr address_sorting upb cares z ssl crypto)
list(TRANSFORM archives REPLACE ".+" "-l:lib\\0.a")
set(GrpcCore_LIBRARIES -Wl,--as-needed ${archives} ${GRPC_NEEDS_LIBRARIES} re2 stdc++ m)

foreach(package libabsl-dev libc-ares-dev libgrpc-dev libjansson-dev libprotobuf-c-dev libre2-dev libssl-dev
                libxxhash-dev zlib1g-dev)
  get_filename_component(notice /usr/share/doc/${package}/copyright REALPATH)
  install(FILES ${notice} DESTINATION dtf/licenses RENAME ${package}.txt COMPONENT wheel)
endforeach()
