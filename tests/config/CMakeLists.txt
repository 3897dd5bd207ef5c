dtf_add_c_test(config native SOURCES config.c LIBRARIES dtf_config)
dtf_add_c_test(arena native SOURCES arena.c LIBRARIES dtf_arena)
dtf_add_c_test(config_forms native SOURCES forms.c LIBRARIES control_fixture)
