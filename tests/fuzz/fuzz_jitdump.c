#include "jit_fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_jit(jit_parse_dump, (struct bytes){data, size});
}
