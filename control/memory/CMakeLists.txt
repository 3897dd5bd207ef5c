add_library(dtf_arena STATIC arena.c free_lists.c)
target_link_libraries(dtf_arena PUBLIC dtf_base)
dtf_optimise_together(dtf_arena arena.c free_lists.c)
