pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

# Objects, so that libdtf exports the public functions even where nothing in it calls them.
add_library(dtf_config OBJECT address.c cluster.c config.c credentials.c parse.c storage.c transports.c values.c)
target_link_libraries(dtf_config PUBLIC dtf_base PkgConfig::JANSSON)
