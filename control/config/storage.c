/* A config's memory, which is freed all at once. */
#include "control/config/config_private.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct config_block {
    struct config_block *next;
    max_align_t data[];
};

void *config_allocate(dtf_config *config, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    struct config_block *block = calloc(1, sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = config->blocks;
    config->blocks = block;
    return block->data;
}

char *config_print(dtf_config *config, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : config_allocate(config, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void dtf_config_free(dtf_config *config)
{
    if (!config)
        return;
    for (struct config_block *block = config->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(config);
}
