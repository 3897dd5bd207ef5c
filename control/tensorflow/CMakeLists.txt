target_sources(dtf PRIVATE contexts.c eager.c unary_fetch.c)
