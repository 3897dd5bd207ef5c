target_sources(dtf PRIVATE pacer.c part.c receiver.c sender.c ../rpc/stream.c)
