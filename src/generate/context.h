// What an encoder-decoder attends to: the encoder's outputs, and the keys and values made from them once.
#pragma once

#include "generate/options.h"
#include "runtime/session.h"

namespace nybble {

class Context {
 public:
  // `names` are the decoder's inputs of this kind.
  Context(const onnx::Model& model, std::vector<std::string> names, const std::shared_ptr<Backend>& backend,
          const SessionOptions& options);

  // A tensor on the device for each name, from those that only the caller can give.
  std::vector<Tensor> complete(const Feeds& given) const;

 private:
  std::vector<std::string> names_;
  std::vector<onnx::ValueInfo> needed_;
  const Device* device_;
  std::unique_ptr<const Program> program_;  // The branch of a merged decoder that computes the others.
};

}  // namespace nybble
