pkg_check_modules(PERF_JANSSON REQUIRED IMPORTED_TARGET jansson)

add_executable(dtf-perf client.c cluster.c failure.c main.c options.c payload.c pipeline.c plan.c receiver.c
                        report.c server.c)
target_link_libraries(dtf-perf PRIVATE dtf dtf_headers PkgConfig::PERF_JANSSON Threads::Threads)

add_executable(dtf-scale scale/main.c scale/member.c)
target_link_libraries(dtf-scale PRIVATE dtf)

add_executable(dtf-cost cost/main.c cost/workload.c failure.c)
target_link_libraries(dtf-cost PRIVATE dtf PkgConfig::PERF_JANSSON Threads::Threads)
