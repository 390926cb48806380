/* For any processor: NEON on ARM, and SSE2 on x86-64. */

#define LANES 4
#ifdef __aarch64__
#define REGISTERS 32
#else
#define REGISTERS 16
#endif
#define ENTRY(name) name##_baseline
#include "program.h"

#include "gpt.h"

#ifdef __x86_64__
int is_amd(void) { return __builtin_cpu_is("amd"); }
#endif

/* Return how many of baseline, AVX2 and AVX-512, in that order, this processor runs. */
int instruction_sets(void) {
#ifdef __x86_64__
  int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  int avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw");
  return 1 + avx2 + (avx2 && avx512);
#else
  return 1;
#endif
}
