add_subdirectory(transfer)
add_subdirectory(rdma)
add_subdirectory(shm)
