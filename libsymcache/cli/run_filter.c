#include "cli/child.h"
#include "cli/run.h"

int run_with_filter(char **command)
{
    return child_exec(command);
}
