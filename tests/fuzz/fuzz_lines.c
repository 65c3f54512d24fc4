#include "lines_fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes blob = {data, size};
    if (lines_are_printable(blob)) {
        look_up_lines(blob, 0x10200, 0x80); /* where the seeds have their code */
        look_up_lines(blob, UINT64_MAX, 2);
    }
    return 0;
}
