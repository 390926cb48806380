/* A layer by Winograd's inner product (1968), for processors whose adders work beside their multipliers.

   x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1, and the last two terms are summed once for a row
   and once for an output. Of every three inputs, two go this way and one plainly, which keeps both
   kinds of unit busy. It rounds about as a plain sum does if inputs and weights are of one size, so
   ../native_gpt.py divides the weights by the layer's `input_scale`, and takes w0 w1 from the bias. */

#define EACH_SUM _Pragma("GCC unroll 8") for (int k = 0; k < BLOCK; k++) for (int half = 0; half < 2; half++)

/* It overwrites `in`, and does not clamp. */
static void apply_by_winograd(const Layer *layer, Column *restrict in, Column *restrict out) {
  int inputs = layer->inputs, triples = inputs / 3 * 3;
  Vector(*x)[2] = (Vector(*)[2])in, products[2] = {{0}};
  for (int i = 0; i < inputs; i++) EACH_ROW in[i][r] *= layer->input_scale;
  for (int i = 0; i < triples; i += 3)
    for (int half = 0; half < 2; half++) products[half] += x[i][half] * x[i + 1][half];
  for (int j = 0; j < layer->outputs; j += BLOCK) {
    const Weights *w = (const Weights *)(layer->weights + (size_t)j * inputs);
    Vector sums[BLOCK][2];
    EACH_SUM sums[k][half] = layer->bias[j + k] - products[half];
    for (int i = 0; i < triples; i += 3) {
      EACH_SUM sums[k][half] += (x[i][half] + w[i + 1][k]) * (x[i + 1][half] + w[i][k]);
      EACH_SUM sums[k][half] += x[i + 2][half] * w[i + 2][k];
    }
    for (int i = triples; i < inputs; i++) EACH_SUM sums[k][half] += x[i][half] * w[i][k];
    EACH_SUM ((Vector *)out[j + k])[half] = sums[k][half];
  }
}
