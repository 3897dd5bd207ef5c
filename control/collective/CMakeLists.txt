target_sources(dtf PRIVATE deferred.c group.c instance.c leader.c part.c plan.c reduce.c ring.c signature.c
                           step_sequence.c watch.c wire.c)
# The loops select between floating-point results, which a compiler only vectorises if they can't trap.
set_source_files_properties(reduce.c TARGET_DIRECTORY dtf PROPERTIES COMPILE_OPTIONS
                                                                     "-fopenmp-simd;-fno-trapping-math")
