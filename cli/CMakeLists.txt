pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# Everything but main, so that the tests can link it.
add_library(dtf_cli_core STATIC
  checkpoint.c doctor.c fetcher.c install.c listing.c manifest.c message.c options.c output.c progress.c
  prometheus.c pull.c safetensors.c serve.c setup.c shard_index.c signals.c source.c statistics.c status.c
  units.c window.c)
target_link_libraries(dtf_cli_core PUBLIC dtf dtf_headers PkgConfig::JANSSON Threads::Threads)
target_include_directories(dtf_cli_core PRIVATE ${PROJECT_SOURCE_DIR})

add_executable(dtf_cli main.c)
target_link_libraries(dtf_cli PRIVATE dtf_cli_core)
set_target_properties(dtf_cli PROPERTIES OUTPUT_NAME dtf)
