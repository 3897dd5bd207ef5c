/* Telling the user about paths that are left out, missing from the source, or deleted. */
#ifndef DTF_CLI_PATHS_H
#define DTF_CLI_PATHS_H

#include <dtf/checkpoint.h>

/* Prints a line on standard error. `left_out` counts those that are, of which only so many are shown. */
void paths_print(dtf_path_fate fate, const char *path, size_t *left_out);

/* Says how many more were left out, and resets the count. */
void paths_end(size_t *left_out);

#endif
