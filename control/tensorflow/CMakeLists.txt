target_sources(dtf PRIVATE part.c unary_fetch.c)
