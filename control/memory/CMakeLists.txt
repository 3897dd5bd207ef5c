add_library(dtf_arena STATIC arena.c free_lists.c)
target_link_libraries(dtf_arena PUBLIC dtf_base)
