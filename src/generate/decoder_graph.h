// Turns a model with past and present tensors into a graph that keeps them in place.
#pragma once

#include "generate/options.h"
#include "generate/stand_ins.h"
#include "ir/target.h"
#include "passes/cache.h"

namespace nybble {

enum DecoderOutput : uint8_t {
  kLogitsOutput,  // Float32 [B,tokens,vocabulary] with `all_logits`, else of the last token.
  kChoiceOutput,  // Of the Sample. It is empty, and costs nothing, if its settings are.
  kFirstStateOutput,
};

// Nothing reads the inputs that stood for the pasts.
struct DecoderGraph : StandIns {
  std::vector<Cache> caches;
  NodeId settings = kAbsent, penalised = kAbsent;  // The inputs of the Sample.
  bool mixes_tokens = false;                       // Other than by attention and by its states.
};

// It is fused for the target, but its storage is not chosen yet.
DecoderGraph import_decoder(const onnx::Model& model, const DecoderOptions& options, const Target& target,
                            const GuessNumbers& wrong_guesses);

// Whether a size changes with that input's size along `axis`, or with its count.
bool follows_input(const Dim& size, NodeId input, int64_t axis);

}  // namespace nybble
