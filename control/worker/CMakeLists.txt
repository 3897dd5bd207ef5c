target_sources(dtf PRIVATE all_tasks.c cause.c answers.c device.c one_task.c request_ids.c response.c service.c sessions.c
                           steps.c unary.c)
