dtf_add_plugin(dtf_shm door.c inbox.c link.c neighbour.c outbox.c segment.c)
