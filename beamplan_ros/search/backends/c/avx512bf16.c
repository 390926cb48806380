/* `gpt` for `precision: bf16`. Two inputs or weights lie in one float, and one instruction multiplies both. */

#if defined __x86_64__ && __GNUC__ >= 11
int has_bf16(void) { return __builtin_cpu_supports("avx512bf16"); }

#pragma GCC target("avx512f,avx512vl,avx512dq,avx512bw,avx512bf16,fma,prefer-vector-width=512")
#pragma GCC diagnostic ignored "-Wunused-function"
#define LANES 16
#define REGISTERS 32
#define ENTRY(name) name##_avx512bf16
#define MULTIPLY_ADD(sums, inputs, weight) _mm512_dpbf16_ps(sums, (__m512bh)(inputs), (__m512bh)_mm512_set1_ps(weight))
#include "tile.h"

/* It overwrites `in`. */
static void apply_to_pairs(const Layer *layer, Column *in, Column *out) {
  typedef uint32_t Bits __attribute__((vector_size(4 * LANES), may_alias));
  for (int i = 0; i < layer->inputs; i++)
    for (int half = 0; half < 2; half++) {
      Bits low = ((Bits *)in[2 * i])[half] + 0x8000, high = ((Bits *)in[2 * i + 1])[half] + 0x8000;
      ((Bits *)in[i])[half] = low >> 16 | (high & 0xffff0000);
    }
  apply(layer, in, out);
}

#define apply apply_to_pairs
/* Attention waits for memory, so keys and values are in bf16 too. */
#define STORED __m256i
#define TO_STORED(vector) (__m256i) _mm512_cvtneps_pbh(vector)
#define FROM_STORED(stored) (Vector) _mm512_slli_epi32(_mm512_cvtepu16_epi32(stored), 16)
#include "gpt.h"
#else
int has_bf16(void) { return 0; }
#endif
