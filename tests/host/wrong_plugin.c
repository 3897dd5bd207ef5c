/* A library whose one symbol is ENTRY, and whose table has no operations. */
#include <dtf/plugin.h>

DTF_EXPORT const dtf_plugin_ops *ENTRY(void)
{
    static const dtf_plugin_ops ops = {.struct_size = sizeof ops, .name = "wrong"};
    return &ops;
}
