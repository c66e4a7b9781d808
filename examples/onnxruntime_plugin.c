// Classifies a white image with ONNX Runtime's C API, on the best device of nybble's plugin.
// The model takes "input" as float32[1,3,224,224], and gives scores as its first output.
//
//   cc onnxruntime_plugin.c -lonnxruntime -o classify
//   ./classify ~/.local/lib/libnybble_ort_plugin.so model.onnx
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIXELS = 3 * 224 * 224 };

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  exit(1);
}

// This is all that a program adds to use nybble.
static void add_nybble(OrtEnv* env, OrtSessionOptions* options, const char* library) {
  const OrtEpDevice* const* devices;
  size_t count;
  check(api->RegisterExecutionProviderLibrary(env, "nybble", library));
  check(api->GetEpDevices(env, &devices, &count));
  for (size_t i = 0; i < count; ++i) {
    const char* provider = api->EpDevice_EpName(devices[i]);
    if (strcmp(provider, "NybbleExecutionProvider") != 0) continue;
    printf("%s on %s\n", provider, api->GetKeyValue(api->EpDevice_EpMetadata(devices[i]), "name"));
    check(api->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, NULL, NULL, 0));
    return;
  }
}

static void classify(OrtSession* session) {
  const int64_t shape[] = {1, 3, 224, 224};
  const char* input_name = "input";
  char* output_name;
  OrtAllocator* allocator;
  OrtValue *input, *output = NULL;
  float *pixels, *scores;
  size_t bytes, best = 0;
  check(api->GetAllocatorWithDefaultOptions(&allocator));
  check(api->CreateTensorAsOrtValue(allocator, shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(api->GetTensorMutableData(input, (void**)&pixels));
  for (int i = 0; i < PIXELS; ++i) pixels[i] = 1;

  check(api->SessionGetOutputName(session, 0, allocator, &output_name));
  check(api->Run(session, NULL, &input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));
  check(api->GetTensorMutableData(output, (void**)&scores));
  check(api->GetTensorSizeInBytes(output, &bytes));
  for (size_t i = 0; i < bytes / sizeof(float); ++i) best = scores[i] > scores[best] ? i : best;
  printf("class %zu scores %g\n", best, scores[best]);

  check(api->AllocatorFree(allocator, output_name));
  api->ReleaseValue(output);
  api->ReleaseValue(input);
}

int main(int argc, char** argv) {
  OrtEnv* env;
  OrtSessionOptions* options;
  OrtSession* session;
  if (argc != 3) {
    fprintf(stderr, "usage: %s PLUGIN MODEL\n", argv[0]);
    return 2;
  }
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (api == NULL) return 1;  // The library is older than its header, and has said so.
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
  check(api->CreateSessionOptions(&options));
  add_nybble(env, options, argv[1]);
  check(api->CreateSession(env, argv[2], options, &session));
  classify(session);
  api->ReleaseSession(session);
  api->ReleaseSessionOptions(options);
  check(api->UnregisterExecutionProviderLibrary(env, "nybble"));
  api->ReleaseEnv(env);
  return 0;
}
