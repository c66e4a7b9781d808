#include "quantize/language_model.h"

#include <algorithm>
#include <deque>

#include "base/arithmetic.h"
#include "generate/generation.h"

namespace nybble::quantize {
namespace {

constexpr const char* kTokenInput = "input_ids";
constexpr int64_t kWindowTokens = 256;
constexpr int64_t kGeneratedTexts = 48;
// The rounding needs several tokens for each input of a product, so a small model needs few.
constexpr int64_t kWeightsPerGeneratedText = 100'000;
constexpr int64_t kFewestGeneratedTexts = 8;
constexpr int64_t kGenerationBatch = 48;
constexpr int64_t kRandomTokens = 32;

bool is_past(const onnx::ValueInfo& input) {
  return input.name.find("past") != std::string::npos && input.shape && input.shape->size() == 4 &&
         (*input.shape)[1].size > 0 && (*input.shape)[2].size < 0 && (*input.shape)[3].size > 0;
}

// The input's value for a sequence that starts with `count` tokens, if it follows from that.
std::optional<Tensor> companion_of(const onnx::ValueInfo& input, int64_t count) {
  const std::string& name = input.name;
  const bool counts = name == "position_ids" || name == "cache_position";
  Shape shape = {1, count};
  if (is_past(input)) {
    shape = {1, (*input.shape)[1].size, 0, (*input.shape)[3].size};
  } else if (name == "use_cache_branch" || name == "cache_position") {
    shape = {counts ? count : 1};
  } else if (!counts && name != "attention_mask" && name != "token_type_ids") {
    return {};
  }
  Tensor tensor(onnx::dtype_of(input.data_type), shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.set_real(i, counts ? static_cast<double>(i) : name == "attention_mask" ? 1 : 0);
  return tensor;
}

Feeds completed(std::span<const int64_t> tokens, const onnx::Model& model) {
  Feeds feeds;
  for (const onnx::ValueInfo& input : required_inputs(model)) {
    feeds[input.name] = input.name == kTokenInput
                            ? Tensor::of_integers(DType::I64, {1, std::ssize(tokens)}, tokens)
                            : *companion_of(input, std::ssize(tokens));
  }
  return feeds;
}

// Nothing if the file fixes the sizes.
const onnx::ValueInfo* token_input(const onnx::Model& model) {
  const auto found = std::ranges::find(model.graph.inputs, kTokenInput, &onnx::ValueInfo::name);
  const bool varies = found != model.graph.inputs.end() && found->admits({1, 1}) && found->admits({1, 2});
  return varies ? &*found : nullptr;
}

bool is_plain_tokens(const Feeds& feeds) {
  if (feeds.size() != 1) return false;
  const auto& [name, array] = *feeds.begin();
  return (name == kUnnamedArray || name == kTokenInput) && !is_float(array.dtype()) && array.size() > 0 &&
         (array.shape().size() == 1 || array.shape().size() == 2);
}

std::unique_ptr<Decoder> open_decoder(const onnx::Model& model, const Runner& runner, int64_t batch) {
  DecoderOptions options;
  static_cast<SessionOptions&>(options) = runner.session_options();
  // Some files allow only one sequence, and some have fewer positions than a window.
  for (int attempt = 0;; ++attempt) {
    options.batch = attempt % 2 == 0 ? batch : 1;
    options.max_length = attempt < 2 ? std::optional(kWindowTokens) : std::nullopt;
    try {
      return std::make_unique<Decoder>(model, runner.backend(), options);
    } catch (const Error&) {
      if (attempt == 3) throw;
    }
  }
}

}  // namespace

bool takes_plain_tokens(const onnx::Model& model) {
  return token_input(model) != nullptr &&
         std::ranges::all_of(required_inputs(model), [](const onnx::ValueInfo& input) {
           return input.name == kTokenInput || (input.data_type != 0 && companion_of(input, 1));
         });
}

bool can_generate_text(const onnx::Model& model) {
  return takes_plain_tokens(model) && std::ranges::any_of(model.graph.inputs, is_past);
}

Samples completing_tokens(Samples samples, const onnx::Model& model) {
  if (!takes_plain_tokens(model)) return samples;
  samples.count = 0;
  samples.next = [next = samples.next, &model,
                  windows = std::deque<Sample>()]() mutable -> std::optional<Sample> {
    if (windows.empty()) {
      std::optional<Sample> sample = next();
      if (!sample || !is_plain_tokens(sample->feeds)) return sample;
      const Tensor& array = sample->feeds.begin()->second;
      const std::vector<int64_t> tokens = array.integers();
      const int64_t length = array.shape().back();
      const int64_t window = ceil_div(length, ceil_div(length, kWindowTokens));
      for (int64_t row = 0; row < array.size(); row += length) {
        for (int64_t start = 0; start < length; start += window) {
          const auto part = std::span(tokens).subspan(row + start, std::min(window, length - start));
          windows.push_back({sample->label, completed(part, model)});
        }
      }
    }
    Sample first = std::move(windows.front());
    windows.pop_front();
    return first;
  };
  return samples;
}

Samples generated_text(const onnx::Model& model, const Runner& runner) {
  int64_t weights = 0;
  for (const onnx::TensorProto& tensor : model.graph.initializers) weights += element_count(tensor.dims);
  const int64_t count =
      std::clamp(weights / kWeightsPerGeneratedText, kFewestGeneratedTexts, kGeneratedTexts);
  const std::unique_ptr<Decoder> decoder = open_decoder(model, runner, std::min(count, kGenerationBatch));
  const int64_t length = std::min(kWindowTokens, decoder->max_length());

  // The file does not say which token starts a text. Low numbers are the common ones in most vocabularies.
  std::mt19937_64 random(0);  // The same file must come out each time.
  const uint64_t first_tokens = decoder->vocabulary_size() / 4 + 1;
  std::vector<Tensor> texts;
  for (int64_t written = 0; std::ssize(texts) < count;) {
    Generation generation(*decoder);
    const int64_t batch = std::min<int64_t>(decoder->batch(), count - std::ssize(texts));
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      decoder->rewind(0, sequence);
      generation.add(sequence, {static_cast<int64_t>(random() % first_tokens)},
                     {.max_tokens = length - 1, .temperature = 1, .top_k = 0, .top_p = 1, .seed = random()});
    }
    for (auto tokens = generation.next(); !tokens.empty(); tokens = generation.next())
      runner.options().progress("Generating text", written += std::ssize(tokens), count * (length - 1));
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      const std::vector<int64_t> tokens = decoder->tokens(sequence);
      texts.push_back(Tensor::of_integers(DType::I64, {std::ssize(tokens)}, tokens));
    }
  }
  auto next = [texts, position = size_t{0}]() mutable -> std::optional<Sample> {
    if (position == texts.size()) return {};
    return Sample{"generated text", {{kTokenInput, texts[position++]}}};
  };
  return {next, count};
}

Feeds random_tokens(const onnx::Model& model) {
  Feeds feeds = completed(std::vector<int64_t>(kRandomTokens), model);
  feeds.erase(kTokenInput);
  return with_generated_inputs(feeds, model, 0);
}

}  // namespace nybble::quantize
