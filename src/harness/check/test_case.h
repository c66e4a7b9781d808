// Where cases come from.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/case.h"
#include "runtime/session.h"

namespace nybble::harness::check {

struct DataSet {
  Feeds feeds;
  std::vector<Tensor> stored_outputs;  // If there are none, the reference computes them.
};

struct LoadedCase {
  onnx::Model model;
  std::vector<DataSet> data;
};

struct TestCase {
  std::string name;
  std::string id;  // With the parameters' values.
  std::map<std::string, std::string> parameters;
  std::function<LoadedCase()> load;
  bool by_layer = false;  // Each of its kernels gets a row too.
};

std::vector<TestCase> described_cases(const std::vector<CaseDescription>& descriptions, uint64_t seed);
// Each folder at or under `root` that has a model.onnx, beside test_data_set_N/{input,output}_N.pb.
std::vector<TestCase> onnx_folder_cases(const std::filesystem::path& root);
// All that those cases read.
std::vector<std::filesystem::path> onnx_folder_files(const std::filesystem::path& root);
// Inputs that `feeds` lacks are generated.
TestCase model_case(const onnx::Model& model, const Feeds& feeds, uint64_t seed);

}  // namespace nybble::harness::check
