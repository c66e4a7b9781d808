// Running a session.
#include <algorithm>

#include "api/boundary.h"
#include "api/options.h"
#include "api/session.h"
#include "api/tensors.h"

using namespace nybble;

namespace {

struct NamedView {
  std::string_view name;
  api::View view;
};

// `role` is "input" or "output".
std::vector<NamedView> views_of(const nybble_named_tensor* tensors, size_t count, const char* role) {
  if (count > 0 && tensors == nullptr) fail(ErrorKind::InvalidArgument, "{}s is NULL", role);
  std::vector<NamedView> views;
  for (const auto& [name, tensor] : std::span(tensors, count)) {
    if (name == nullptr) fail(ErrorKind::InvalidArgument, "the name of {} {} is NULL", role, views.size());
    const std::string label = text("{} '{}'", role, name);
    if (std::ranges::count(views, std::string_view(name), &NamedView::name) > 0)
      fail(ErrorKind::InvalidArgument, "{} is given twice", label);
    views.push_back({name, api::host_view_of(tensor, label)});
  }
  return views;
}

Feeds feeds_from(const std::vector<NamedView>& inputs) {
  Feeds feeds;
  for (const auto& [name, view] : inputs) feeds.emplace(name, api::read_tensor(view));
  return feeds;
}

// A tensor that is not plain goes through a copy, so it may interleave with another, as columns do.
void require_apart(const NamedView& output, std::span<const NamedView> others, const char* role) {
  for (const NamedView& other : others) {
    if (output.view.is_plain() && other.view.is_plain() && output.view.overlaps(other.view))
      fail(ErrorKind::InvalidArgument, "output '{}' overlaps {} '{}'", output.name, role, other.name);
  }
}

}  // namespace

struct nybble_outputs {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  std::vector<Shape> strides;
  std::vector<nybble_named_tensor> described;
};

nybble_status nybble_session_run(const nybble_session* session, const nybble_named_tensor* inputs,
                                 size_t input_count, const nybble_run_options* options,
                                 nybble_outputs** outputs) {
  return api::create(outputs, [&] {
    const Session& model = api::required(session, "session")->session;
    const CancelScope scope = api::watch(api::read_options(options).cancellation);
    auto made = std::make_unique<nybble_outputs>();
    made->tensors = model.run(feeds_from(views_of(inputs, input_count, "input")));
    for (const onnx::ValueInfo& output : model.outputs()) made->names.push_back(output.name);
    made->strides.resize(made->tensors.size());
    for (size_t i = 0; i < made->tensors.size(); ++i)
      made->described.push_back({made->names[i].c_str(), api::lend(made->tensors[i], made->strides[i])});
    return made;
  });
}

size_t nybble_outputs_count(const nybble_outputs* outputs) {
  return outputs == nullptr ? 0 : outputs->described.size();
}

const nybble_named_tensor* nybble_outputs_get(const nybble_outputs* outputs, size_t index) {
  return index < nybble_outputs_count(outputs) ? &outputs->described[index] : nullptr;
}

void nybble_outputs_destroy(nybble_outputs* outputs) { delete outputs; }

nybble_status nybble_session_run_into(const nybble_session* session, const nybble_named_tensor* inputs,
                                      size_t input_count, const nybble_named_tensor* outputs,
                                      size_t output_count, const nybble_run_options* options) {
  return api::guarded([&] {
    const Session& model = api::required(session, "session")->session;
    const CancelScope scope = api::watch(api::read_options(options).cancellation);
    const std::vector<NamedView> sources = views_of(inputs, input_count, "input");
    const std::vector<NamedView> targets = views_of(outputs, output_count, "output");
    std::vector<Tensor> destinations(model.outputs().size());
    for (size_t i = 0; i < targets.size(); ++i) {
      require_apart(targets[i], sources, "input");
      require_apart(targets[i], std::span(targets).first(i), "output");
      const auto& [name, view] = targets[i];
      destinations[model.output_position(name)] =
          view.is_plain() ? api::read_tensor(view) : Tensor(view.dtype, view.shape);
    }
    model.run_into(feeds_from(sources), destinations);
    for (const auto& [name, view] : targets) {
      if (!view.is_plain()) api::write_tensor(destinations[model.output_position(name)], view);
    }
  });
}
