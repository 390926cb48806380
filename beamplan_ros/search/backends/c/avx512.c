#ifdef __x86_64__
#pragma GCC target("avx512f,avx512vl,avx512dq,avx512bw,fma,prefer-vector-width=512")
#define LANES 16
#define REGISTERS 32
#define ENTRY(name) name##_avx512
#include "program.h"

#include "gpt.h"
#endif
