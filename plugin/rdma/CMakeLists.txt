dtf_add_plugin(dtf_rdma endpoint.c fabric.c findings.c lane.c pairing.c rail.c session.c survey.c)
target_link_libraries(dtf_rdma PRIVATE dtf_verbs)
# libibverbs keeps pointers into the providers that it loads, and can't be unloaded safely.
target_link_options(dtf_rdma PRIVATE LINKER:-z,nodelete)
