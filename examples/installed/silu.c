/* SiLU in place, from C. */
#include <selfgate/selfgate.h>
#include <stdio.h>

int main(void) {
  float x[] = {-1, 0, 1};
  const int64_t shape[] = {3};
  const selfgate_view view = {.data = x, .dtype = SELFGATE_F32, .rank = 1, .shape = shape};
  const selfgate_activation silu = {.kind = SELFGATE_SILU};
  if (selfgate_forward(&silu, &view, &view, NULL) != SELFGATE_OK) {
    puts(selfgate_last_error());
    return 1;
  }
  printf("%.3f %.3f %.3f\n", x[0], x[1], x[2]);
  return 0;
}
