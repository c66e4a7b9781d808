// Continues a sequence of token ids: generate MODEL.onnx TOKEN...
#include <inttypes.h>
#include <nybble/decoder.h>
#include <stdio.h>
#include <stdlib.h>

static void check(nybble_status status) {
  if (status == NYBBLE_OK) return;
  fprintf(stderr, "%s\n", nybble_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  enum { kLongestPrompt = 256 };
  if (argc < 3 || argc - 2 > kLongestPrompt) {
    fprintf(stderr, "usage: generate MODEL.onnx TOKEN...\n");
    return 2;
  }
  int64_t prompt[kLongestPrompt];
  for (int i = 2; i < argc; ++i) prompt[i - 2] = strtoll(argv[i], NULL, 10);

  nybble_decoder* decoder;
  nybble_generation* generation;
  const nybble_generation_options options = {
      .size = sizeof options, .max_tokens = 16, .temperature = 0.8F, .top_k = 40, .seed = 1};
  check(nybble_decoder_create(argv[1], NULL, NULL, &decoder));
  check(nybble_generation_create(decoder, &generation));
  check(nybble_generation_add(generation, 0, prompt, (size_t)argc - 2, &options));
  for (;;) {
    const nybble_token* tokens;
    size_t count;
    check(nybble_generation_next(generation, NULL, &tokens, &count));
    if (count == 0) break;
    printf("%" PRId64 "\n", tokens[0].id);
  }
  nybble_generation_destroy(generation);
  nybble_decoder_destroy(decoder);
  return 0;
}
