/* Stands where hwloc's GPU plugins would, and ends any process that loads it. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void tripwire_fire(void)
{
    fputs("hwloc loaded a plugin\n", stderr);
    abort();
}
