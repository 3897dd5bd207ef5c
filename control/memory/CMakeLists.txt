add_library(dtf_arena STATIC arena.c)
target_link_libraries(dtf_arena PUBLIC dtf_base)
