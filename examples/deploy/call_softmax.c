// Calls the exported softmax from C. This program links neither Tenter nor LLVM.
#include <math.h>
#include <stdio.h>

#include "softmax.h"

int main(void) {
  float x[2][2] = {{0, 0}, {0, logf(3)}}, y[2][2];
  const int64_t shape[] = {2, 2};
  const TenterArray arrays[] = {{.data = x, .dtype = TENTER_F32, .rank = 2, .shape = shape},
                                {.data = y, .dtype = TENTER_F32, .rank = 2, .shape = shape}};
  TenterCall call = TENTER_CALL_INIT;
  if (tenter_softmax(arrays, 2, &call) != TENTER_OK) {
    fprintf(stderr, "%s\n", call.message);
    return 1;
  }
  printf("%g %g\n%g %g\n", y[0][0], y[0][1], y[1][0], y[1][1]);
  return !(y[0][0] == 0.5F && fabsf(y[1][1] - 0.75F) < 1e-6F);
}
