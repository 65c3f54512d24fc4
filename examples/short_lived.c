/* Traced by scripts/demo. It has exited long before the tracer prints its stacks. */
#include <unistd.h>

void handle_request(void)
{
    usleep(1000);
}

static void serve(void)
{
    for (int i = 0; i < 3; i++)
        handle_request();
}

int main(void)
{
    serve();
    return 0;
}
