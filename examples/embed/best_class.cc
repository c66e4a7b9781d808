// Gives a classifier a grey image, and prints the class with the highest score.
#include <algorithm>
#include <cstdio>
#include <nybble/nybble.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("usage: best_class MODEL.onnx\n", stderr);
    return 2;
  }
  nybble::SessionOptions options;
  options.threads = 2;
  const nybble::Session session(argv[1], options);

  const std::vector<float> pixels(3 * 224 * 224, 0.5F);
  const nybble::Outputs outputs =
      session.run({{session.inputs().at(0).name, pixels.data(), {1, 3, 224, 224}}});

  const float* scores = outputs[0].data<float>();
  const float* best = std::max_element(scores, scores + outputs[0].size());
  std::printf("class %td scores %g on %s\n", best - scores, *best, session.device().backend);
  return 0;
} catch (const nybble::Error& error) {
  std::fprintf(stderr, "%s: %s\n", nybble_status_name(error.status()), error.what());
  return 1;
}
