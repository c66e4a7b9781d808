#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/unicode.h"
#include "generate/generation.h"
#include "python/bindings.h"

namespace nybble::python {
namespace {

// Warnings are added to `warnings` once the GIL is held again.
void open_decoder(Decoder* self, nb::handle source, const std::string& backend, std::optional<int> device,
                  int threads, bool strict, bool fast, const std::string& variant,
                  std::optional<int64_t> max_length, bool all_logits, int64_t batch,
                  const std::optional<std::string>& cache_type, nb::list warnings) {
  std::vector<std::string> messages;
  const DecoderOptions options{{{device, threads, fast ? Precision::Fast : Precision::Exact, variant},
                                backend,
                                strict,
                                [&](const std::string& message) { messages.push_back(message); }},
                               max_length,
                               all_logits,
                               batch,
                               cache_type ? dtype_named(*cache_type) : std::nullopt};
  const onnx::Model model = model_from(source);
  {
    const WithoutGil released;
    new (self) Decoder(model, options);
  }
  for (const std::string& message : messages) warnings.append(string_from(printable(message)));
}

// From tuples of tokens, embeddings and places, of which the last two may be None.
std::map<int64_t, Feed> steps_from(const nb::dict& given) {
  std::map<int64_t, Feed> feeds;
  for (const auto& [sequence, parts] : given) {
    auto tensor = [&](const char* name, nb::handle part) {
      return part.is_none() ? Tensor() : tensor_from(name, part);
    };
    feeds[nb::cast<int64_t>(sequence)] = {nb::cast<std::vector<int64_t>>(parts[0]),
                                          tensor("inputs_embeds", parts[1]),
                                          tensor("position_ids", parts[2])};
  }
  return feeds;
}

nb::dict step(Decoder& self, const nb::dict& given) {
  const std::map<int64_t, Feed> feeds = steps_from(given);
  std::map<int64_t, Tensor> logits;
  {
    const WithoutGil released;
    logits = self.step(feeds);
  }
  nb::dict arrays;
  for (const auto& [sequence, tensor] : logits) arrays[nb::int_(sequence)] = array_from(tensor);
  return arrays;
}

// Takes the step, and gives the name, bytes and microseconds of each launch.
nb::list profile(Decoder& self, std::vector<int64_t> tokens) {
  std::vector<ProfiledLaunch> launches;
  {
    const WithoutGil released;
    self.step({{0, {std::move(tokens)}}}, &launches);
  }
  nb::list entries;
  for (const ProfiledLaunch& entry : launches)
    entries.append(nb::make_tuple(entry.launch.name, entry.launch.work.bytes, entry.time.duration_us));
  return entries;
}

void set_context(Decoder& self, const nb::dict& arrays) {
  const Feeds feeds = feeds_from(arrays);
  const WithoutGil released;
  self.set_context(feeds);
}

void add_to_generation(Generation& self, int64_t sequence, std::vector<int64_t> prompt, int64_t max_tokens,
                       float temperature, int64_t top_k, float top_p, float min_p, float repetition_penalty,
                       std::vector<int64_t> stop, std::optional<uint64_t> seed) {
  self.add(sequence, std::move(prompt),
           {max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, std::move(stop), seed});
}

std::vector<std::pair<int64_t, int64_t>> next_tokens(Generation& self) {
  const WithoutGil released;
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (const auto [sequence, token] : self.next()) pairs.emplace_back(sequence, token);
  return pairs;
}

}  // namespace

void bind_decoder(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;  // Another thread's step may hold the lock.
  auto program_of = [](const Decoder& self) -> const Program& {
    const nb::gil_scoped_release released;
    return self.program();
  };
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", open_decoder, nb::arg("source"), nb::arg("backend"), nb::arg("device").none(),
           nb::arg("threads"), nb::arg("strict"), nb::arg("fast"), nb::arg("variant"),
           nb::arg("max_length").none(), nb::arg("all_logits"), nb::arg("batch"),
           nb::arg("cache_type").none(), nb::arg("warnings"))
      .def("step", step)
      .def("profile", profile)
      .def("set_context", set_context)
      .def("rewind", &Decoder::rewind, Released())
      .def("length", &Decoder::length, Released())
      .def("tokens", &Decoder::tokens, Released())
      .def("state_bytes", &Decoder::state_bytes, Released())
      .def("batch", &Decoder::batch)
      .def("max_length", &Decoder::max_length)
      .def("vocabulary_size", &Decoder::vocabulary_size)
      .def("placement", [=](const Decoder& self) { return list_from(program_of(self).placement()); })
      .def("device", [=](const Decoder& self) { return dict_from(program_of(self).backend().device()); })
      .def("graph", [=](const Decoder& self) { return string_from(to_string(program_of(self).graph())); });
  nb::class_<Generation>(module, "Generation")
      .def(nb::init<Decoder&>(), nb::keep_alive<1, 2>())
      .def("add", add_to_generation, nb::arg("sequence"), nb::arg("prompt"), nb::arg("max_tokens"),
           nb::arg("temperature"), nb::arg("top_k"), nb::arg("top_p"), nb::arg("min_p"),
           nb::arg("repetition_penalty"), nb::arg("stop"), nb::arg("seed").none(), Released())
      .def("remove", &Generation::remove)
      .def("contains", &Generation::contains)
      .def("next", next_tokens);
}

}  // namespace nybble::python
