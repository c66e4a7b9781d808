#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "onnx/importer.h"
#include "runtime/options.h"
#include "runtime/program.h"

namespace nybble {

using Feeds = std::map<std::string, Tensor>;

// An ONNX model, ready to run. Any number of threads may share it, and a forked child may go on using it.
class Session {
 public:
  Session(const std::filesystem::path& path, const SessionOptions& options);
  Session(onnx::Model model, const SessionOptions& options);
  // On a backend that the caller made, in place of the one that `options` names.
  Session(onnx::Model model, std::shared_ptr<Backend> backend, SessionOptions options);
  ~Session();

  const onnx::Model& model() const { return model_; }
  const DeviceInfo& device() const { return device_; }
  const std::string& why_chosen() const { return why_chosen_; }  // Empty unless "auto" chose the device.
  const std::vector<onnx::ValueInfo>& inputs() const { return inputs_; }
  // Inputs that have an initializer, and so need not be given.
  const std::vector<onnx::ValueInfo>& optional_inputs() const { return optional_inputs_; }
  const std::vector<onnx::ValueInfo>& outputs() const { return model_.graph.outputs; }
  const onnx::ValueInfo& input_named(const std::string& name) const;
  size_t output_position(std::string_view name) const;

  // Empty, unless the graph's form depends on an input's shape or value, so that it cannot be compiled at
  // load.
  const std::string& why_deferred() const { return why_deferred_; }
  // The program of the latest run, or the one compiled at load. Throws if there is none yet.
  std::shared_ptr<const Program> program() const;
  std::vector<Placement> placement() const { return program()->placement(); }

  // Where `to_device` puts tensors, or null for the host.
  const Device* accelerator() const;

  // Returns every output, in the model's order. Feeds and destinations are on the host or the accelerator.
  std::vector<Tensor> run(const Feeds& feeds, const RunRequest& request = {}) const;
  // As `run`, for a model whose inputs and outputs need not be tensors.
  std::vector<onnx::Datum> run_data(const std::map<std::string, onnx::Datum>& data,
                                    const RunRequest& request = {}) const;
  // Does ahead what the first run at these shapes would. An input of one declared shape need not be named.
  void prepare(const std::map<std::string, Shape>& shapes) const;

 private:
  // A program, and what it takes for granted about the inputs.
  struct Variant {
    onnx::ImportOptions assumptions;
    std::shared_ptr<const Program> program;
  };

  void sort_inputs();
  void load(std::shared_ptr<Backend> backend);
  void check_feeds(const Feeds& feeds) const;
  void check_places(const Feeds& feeds, std::span<const Tensor> destinations) const;
  // Calls use(program, its inputs), and again with a more general program if they break the first's guess.
  template <class Use>
  auto with_program(const Feeds& feeds, const onnx::Lengths& lengths, const Use& use) const;
  std::vector<Tensor> run_checked(const Feeds& feeds, const onnx::Lengths& lengths,
                                  const RunRequest& request) const;
  bool serves(const Variant& variant, const Feeds& feeds) const;
  Variant compile(onnx::ImportOptions assumptions) const;
  std::shared_ptr<const Program> program_for(const Feeds& feeds, const onnx::Lengths& lengths,
                                             const GuessNumbers& wrong_guesses) const;
  GuessNumbers recall_wrong_guesses(const Feeds& feeds) const;
  void remember_wrong_guesses(const Feeds& feeds, const GuessNumbers& wrong) const;
  void reopen_inherited_device() const;

  onnx::Model model_;
  DeviceInfo device_;
  SessionOptions options_;
  std::vector<onnx::ValueInfo> inputs_;
  std::vector<onnx::ValueInfo> optional_inputs_;
  std::map<std::string, size_t> input_positions_;
  bool has_container_inputs_ = false;
  std::string why_chosen_, why_deferred_;

  mutable std::mutex mutex_;
  mutable std::list<Variant> variants_;  // Most recently used first.
  mutable std::shared_ptr<Backend> backend_;
  mutable std::map<Shape, GuessNumbers> wrong_guesses_;  // By the shapes of the feeds, end to end.
};

// "float32[batch,3,224,224]"
std::string to_string(const onnx::ValueInfo& info);

}  // namespace nybble
