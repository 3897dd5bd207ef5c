/* Writing JSON, for the code that may link nothing but libc. */
#ifndef DTF_BASE_JSON_WRITE_H
#define DTF_BASE_JSON_WRITE_H

#include <stdint.h>
#include <stdio.h>

/* Bytes that aren't UTF-8 become U+FFFD. */
void json_write_string(FILE *out, const char *text);

/* A member of an object, after its first. */
void json_write_text(FILE *out, const char *name, const char *text);
void json_write_count(FILE *out, const char *name, uint64_t value);

/* Closes what open_memstream(json, ...) opened. Gives the text; without memory, frees it and gives NULL. */
char *json_write_finish(FILE *out, char **json);

#endif
