pkg_check_modules(RDMA REQUIRED IMPORTED_TARGET libibverbs>=1.13 librdmacm)

add_library(dtf_verbs STATIC banks.c cm.c gid.c memory.c path.c port.c queue_pair.c)
target_link_libraries(dtf_verbs PUBLIC dtf_base PkgConfig::RDMA)
