// Runs both directions of a norm that was compiled during the build. This program links no LLVM.
#include "norms.h"

#include <stdio.h>
#include <stdlib.h>

static int train(const norms_bundle *norms, int64_t rows, const float *x, const float *w,
                 const float *dy, float *y, float *dx, float *dw) {
  nf_needs needs;
  int status = norms_rms_needs(norms, rows, x, w, 1e-6, &needs);
  if (status != NF_OK)
    return status;
  nf_resources memory = {.tape_bytes = (needs.tape_bytes + 63) / 64 * 64};
  memory.tape = aligned_alloc(64, memory.tape_bytes);
  status = norms_rms_forward(norms, rows, x, w, 1e-6, y, &memory);
  if (status == NF_OK)
    status = norms_rms_backward(norms, rows, x, w, 1e-6, dy, dx, dw, &memory);
  free(memory.tape);
  return status;
}

int main(int count, char **words) {
  const float x[] = {1, 2}, w[] = {2, 3}, dy[] = {1, 0};
  float y[2], dx[2], dw[2];
  norms_bundle *norms = NULL;
  int failed =
      norms_open(count > 1 ? words[1] : "cpu", &norms) || train(norms, 1, x, w, dy, y, dx, dw);
  if (failed)
    fprintf(stderr, "%s\n", nf_last_error());
  else
    printf("y = %.4f %.4f\ndx = %.4f %.4f\ndw = %.4f %.4f\n", y[0], y[1], dx[0], dx[1], dw[0],
           dw[1]);
  norms_close(norms);
  return failed;
}
