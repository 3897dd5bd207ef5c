target_sources(dtf PRIVATE part.c)
