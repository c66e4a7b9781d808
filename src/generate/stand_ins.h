// Imports a language model with what a caller would feed it expressed by the tokens and their position.
#pragma once

#include <map>

#include "ir/graph.h"
#include "onnx/model.h"

namespace nybble {

// The first inputs of a decoder's graph.
enum DecoderInput : uint8_t {
  kTokensInput,    // [sequences,tokens], or embeddings with a further axis.
  kPositionInput,  // int64 [1]: the tokens that came before.
};

struct StandIns {
  Graph graph;
  Dim position;
  std::vector<NodeId> pasts;                           // Keys and values, [B,G,position,D].
  std::vector<std::pair<NodeId, std::string>> states;  // Of a fixed size, with the outputs that replace them.
  std::vector<NodeId> context;                         // What an encoder gives, or what follows from that.
  NodeId places = kAbsent;                             // A vision-language model's position_ids, [kinds,B,S].

  const Dim& sequences() const { return graph.dims(graph.inputs()[kTokensInput])[0]; }
  const Dim& tokens() const { return graph.dims(graph.inputs()[kTokensInput])[1]; }
};

struct StandInOptions {
  bool has_batches = false;
  bool uses_cache = true;                // The branch that a merged decoder takes.
  std::map<std::string, Shape> learned;  // Of pasts whose heads the file leaves open.
  GuessNumbers wrong_guesses;
};

StandIns import_with_stand_ins(const onnx::Model& model, const StandInOptions& options);

// The name of the output that gives this input's next value, or nothing if there is none.
std::optional<std::string> present_name(const onnx::Model& model, const std::string& input);

}  // namespace nybble
