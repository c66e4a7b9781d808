// Classifies a grey image through the DLL, in a program that has none of MinGW's runtime.
#include <nybble/nybble.h>

__declspec(dllimport) void ExitProcess(unsigned status);
int _fltused;

static float pixels[3 * 224 * 224];
static const int64_t shape[] = {1, 3, 224, 224};
static nybble_session_options options = {.size = sizeof options, .backend = "cpu", .threads = 2};
static nybble_named_tensor input = {"input",
                                    {.data = pixels,
                                     .device = {NYBBLE_DEVICE_CPU, 0},
                                     .ndim = 4,
                                     .dtype = {NYBBLE_DTYPE_FLOAT, 32, 1},
                                     .shape = shape}};

static void require(bool holds, unsigned line) {
  if (!holds) ExitProcess(line);
}

void start(void) {
  nybble_session* session;
  nybble_outputs* outputs;
  require(nybble_session_create("missing.onnx", &options, &session) == NYBBLE_FILE_NOT_FOUND, __LINE__);
  require(nybble_session_create("resnet18.onnx", &options, &session) == NYBBLE_OK, __LINE__);
  require(nybble_session_device(session)->kind == NYBBLE_DEVICE_KIND_CPU, __LINE__);
  require(nybble_session_run(session, &input, 1, NULL, &outputs) == NYBBLE_OK, __LINE__);
  const nybble_tensor* scores = &nybble_outputs_get(outputs, 0)->tensor;
  require(scores->ndim == 2 && scores->shape[1] == 1000 && scores->dtype.bits == 32, __LINE__);
  nybble_outputs_destroy(outputs);
  nybble_session_destroy(session);
  ExitProcess(0);
}
