pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# Everything but main, so that the tests can link it.
add_library(dtf_cli_core STATIC
  doctor.c message.c options.c paths.c progress.c prometheus.c pull.c serve.c setup.c signals.c statistics.c
  status.c units.c
  check/channel.c check/check.c check/comparison.c check/conformance.c check/end.c check/host.c check/perftest.c
  check/report.c check/speed.c check/trial.c)
target_link_libraries(dtf_cli_core PUBLIC dtf dtf_base PkgConfig::JANSSON Threads::Threads)
target_include_directories(dtf_cli_core PRIVATE ${PROJECT_SOURCE_DIR})

add_executable(dtf_cli main.c)
target_link_libraries(dtf_cli PRIVATE dtf_cli_core)
set_target_properties(dtf_cli PROPERTIES OUTPUT_NAME dtf)
