target_sources(dtf PRIVATE part.c receiver.c sender.c ../rpc/stream.c)
