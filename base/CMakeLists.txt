add_library(dtf_base STATIC available.c deadlines.c disk_threads.c errand.c error.c fork.c json_write.c sockets.c
                            suggest.c thread.c)
target_link_libraries(dtf_base PUBLIC dtf_headers Threads::Threads)
target_include_directories(dtf_base PUBLIC ${PROJECT_SOURCE_DIR})
