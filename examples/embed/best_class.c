// Gives a classifier a grey image, and prints the class with the highest score.
#include <nybble/nybble.h>
#include <stdio.h>
#include <stdlib.h>

static void check(nybble_status status) {
  if (status == NYBBLE_OK) return;
  fprintf(stderr, "%s: %s\n", nybble_status_name(status), nybble_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: best_class MODEL.onnx\n", stderr);
    return 2;
  }
  nybble_session_options options = {.size = sizeof options, .threads = 2};
  nybble_session* session;
  check(nybble_session_create(argv[1], &options, &session));

  static float pixels[3 * 224 * 224];
  for (size_t i = 0; i < sizeof pixels / sizeof *pixels; ++i) pixels[i] = 0.5F;
  const int64_t shape[] = {1, 3, 224, 224};
  const nybble_named_tensor input = {nybble_session_input(session, 0)->name,
                                     {.data = pixels,
                                      .device = {NYBBLE_DEVICE_CPU, 0},
                                      .ndim = 4,
                                      .dtype = {NYBBLE_DTYPE_FLOAT, 32, 1},
                                      .shape = shape}};
  nybble_outputs* outputs;
  check(nybble_session_run(session, &input, 1, NULL, &outputs));

  const nybble_tensor* result = &nybble_outputs_get(outputs, 0)->tensor;
  const float* scores = result->data;
  int best = 0;
  for (int i = 1; i < result->shape[result->ndim - 1]; ++i) best = scores[i] > scores[best] ? i : best;
  printf("class %d scores %g on %s\n", best, scores[best], nybble_session_device(session)->backend);

  nybble_outputs_destroy(outputs);
  nybble_session_destroy(session);
  return 0;
}
