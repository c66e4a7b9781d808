#include "harness/check/test_case.h"

#include <algorithm>
#include <set>

#include "quantize/samples.h"

namespace nybble::harness::check {
namespace {

namespace fs = std::filesystem;

std::vector<Tensor> read_numbered(const fs::path& folder, const char* stem) {
  std::vector<Tensor> tensors;
  for (fs::path file; fs::exists(file = folder / text("{}_{}.pb", stem, tensors.size()));)
    tensors.push_back(onnx::read_tensor_file(file));
  return tensors;
}

std::set<fs::path> case_folders(const fs::path& root) {
  std::error_code error;
  std::set<fs::path> folders;
  if (fs::exists(root / "model.onnx", error)) folders.insert(root);
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(root, fs::directory_options::skip_permission_denied, error)) {
    if (std::error_code ignored; fs::exists(entry.path() / "model.onnx", ignored))
      folders.insert(entry.path());
  }
  if (error) fail(ErrorKind::FileNotFound, "cannot open {}: {}", root.string(), error.message());
  if (folders.empty()) fail(ErrorKind::InvalidArgument, "no folder in {} has a model.onnx", root.string());
  return folders;
}

std::set<fs::path> data_sets_in(const fs::path& folder) {
  std::set<fs::path> sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("test_data_set_")) sets.insert(entry.path());
  }
  return sets;
}

LoadedCase load_folder(const fs::path& folder) {
  LoadedCase loaded{onnx::read_model(folder / "model.onnx")};
  const onnx::GraphProto& graph = loaded.model.graph;
  for (const auto* infos : {&graph.inputs, &graph.outputs}) {
    for (const onnx::ValueInfo& info : *infos) {
      if (info.data_type == 0) fail(ErrorKind::Unsupported, "'{}' is not a tensor", info.name);
    }
  }
  const std::vector<onnx::ValueInfo> inputs = quantize::required_inputs(loaded.model);
  const std::set<fs::path> sets = data_sets_in(folder);
  if (sets.empty()) fail(ErrorKind::InvalidArgument, "{} has no test_data_set_0", folder.string());
  for (const fs::path& set : sets) {
    const std::vector<Tensor> given = read_numbered(set, "input");
    DataSet& data = loaded.data.emplace_back(DataSet{{}, read_numbered(set, "output")});
    if (given.size() != inputs.size() || data.stored_outputs.size() != graph.outputs.size()) {
      fail(ErrorKind::InvalidArgument, "{} has {} inputs and {} outputs, but the model has {} and {}",
           set.string(), given.size(), data.stored_outputs.size(), inputs.size(), graph.outputs.size());
    }
    for (size_t i = 0; i < given.size(); ++i) data.feeds[inputs[i].name] = given[i];
  }
  return loaded;
}

}  // namespace

std::vector<TestCase> described_cases(const std::vector<CaseDescription>& descriptions, uint64_t seed) {
  std::vector<TestCase> cases;
  for (const CaseDescription& description : descriptions) {
    auto load = [body = description.body, seed] {
      Case built = build_case(body, seed);
      return LoadedCase{onnx::read_model_bytes(std::move(built.model)), {{std::move(built.inputs)}}};
    };
    cases.push_back({description.name,
                     description.id,
                     {description.parameters.begin(), description.parameters.end()},
                     load});
  }
  return cases;
}

std::vector<TestCase> onnx_folder_cases(const fs::path& root) {
  std::vector<TestCase> cases;
  for (const fs::path& folder : case_folders(root)) {
    const std::string name = (folder == root ? fs::canonical(root) : folder).filename().string();
    const std::string id = folder == root ? name : folder.lexically_relative(root).string();
    cases.push_back({name, id, {}, [folder] { return load_folder(folder); }});
  }
  return cases;
}

std::vector<fs::path> onnx_folder_files(const fs::path& root) {
  std::vector<fs::path> paths;
  for (const fs::path& folder : case_folders(root)) {
    paths.push_back(folder / "model.onnx");
    try {
      for (const fs::path& set : data_sets_in(folder)) {
        for (const fs::directory_entry& entry : fs::recursive_directory_iterator(set))
          paths.push_back(entry.path());
      }
      const onnx::Model model = onnx::read_model(folder / "model.onnx");
      for (const auto& file : model.files) paths.push_back(file->path());
    } catch (const std::runtime_error&) {
      continue;  // It fails later, as its own case.
    }
  }
  return paths;
}

TestCase model_case(const onnx::Model& model, const Feeds& feeds, uint64_t seed) {
  const std::string name = fs::path(model.label).stem().string();
  auto load = [=] { return LoadedCase{model, {{quantize::with_generated_inputs(feeds, model, seed)}}}; };
  return {name, name, {}, load, true};
}

}  // namespace nybble::harness::check
