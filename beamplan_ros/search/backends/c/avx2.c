#ifdef __x86_64__
#pragma GCC target("avx2,fma")
#define LANES 8
#define REGISTERS 16
#define ENTRY(name) name##_avx2
#include "program.h"

#include "gpt.h"
#endif
