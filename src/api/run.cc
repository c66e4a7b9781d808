// Running a session.
#include <algorithm>
#include <future>
#include <utility>

#include "api/boundary.h"
#include "api/buffer.h"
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
    views.push_back({name, api::view_of(tensor, label)});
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
  nybble_outputs(const nybble_session& owner, const Feeds& feeds, bool on_device)
      : tensors(owner.session.run(feeds, {.on_device = on_device && owner.device_for_tensors() != nullptr})),
        strides(tensors.size()) {
    for (const onnx::ValueInfo& output : owner.session.outputs()) names.push_back(output.name);
    for (size_t i = 0; i < tensors.size(); ++i) {
      nybble_tensor& tensor =
          described.emplace_back(names[i].c_str(), api::lend(tensors[i], strides[i])).tensor;
      if (!tensors[i].buffer()) continue;
      tensor.device = {NYBBLE_DEVICE_VULKAN, owner.session.device().index};
      tensor.data = &buffers.emplace_back(tensors[i], tensor.device.index);
    }
  }

  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  std::vector<Shape> strides;
  std::deque<nybble_buffer> buffers;
  std::vector<nybble_named_tensor> described;
};

nybble_status nybble_session_run(const nybble_session* session, const nybble_named_tensor* inputs,
                                 size_t input_count, const nybble_run_options* options,
                                 nybble_outputs** outputs) {
  return api::create(outputs, [&] {
    api::required(session, "session");
    const nybble_run_options given = api::read_options(options);
    const CancelScope scope = api::watch(given.cancellation);
    return std::make_unique<nybble_outputs>(*session, feeds_from(views_of(inputs, input_count, "input")),
                                            given.on_device);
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
    model.run(feeds_from(sources), {destinations});
    for (const auto& [name, view] : targets) {
      if (!view.is_plain()) api::write_tensor(destinations[model.output_position(name)], view);
    }
  });
}

struct nybble_future {
  // What the worker's thread shares with the handle.
  struct Run {
    Feeds feeds;
    nybble_run_options options;
    std::promise<std::unique_ptr<nybble_outputs>> result;
    std::atomic<bool> abandoned = false;
    std::recursive_mutex mutex;  // Held while the run may call the application.

    void execute(const nybble_session& session, const std::atomic<bool>& stopping);
  };

  std::shared_ptr<Run> run;
  std::future<std::unique_ptr<nybble_outputs>> result;
};

void nybble_future::Run::execute(const nybble_session& session, const std::atomic<bool>& stopping) {
  const std::scoped_lock lock(mutex);
  auto should_stop = [&] {
    const auto [requested, context] = options.cancellation;
    return stopping || abandoned || (requested != nullptr && requested(context));
  };
  try {
    const CancelScope scope =
        api::watch({[](void* ask) { return (*static_cast<decltype(should_stop)*>(ask))(); }, &should_stop});
    result.set_value(std::make_unique<nybble_outputs>(session, std::exchange(feeds, {}), options.on_device));
  } catch (const Cancelled&) {
    result.set_exception(stopping ? std::make_exception_ptr(api::SessionDestroyed())
                                  : std::current_exception());
  } catch (...) {
    result.set_exception(std::current_exception());
  }
  feeds.clear();
  if (options.done != nullptr && !abandoned) options.done(options.done_context);
}

nybble_status nybble_session_run_async(const nybble_session* session, const nybble_named_tensor* inputs,
                                       size_t input_count, const nybble_run_options* options,
                                       nybble_future** future) {
  return api::create(future, [&] {
    const auto run = std::make_shared<nybble_future::Run>(feeds_from(views_of(inputs, input_count, "input")),
                                                          api::read_options(options));
    for (auto& [name, tensor] : run->feeds) tensor = tensor.buffer() ? tensor : tensor.clone();
    auto made = std::make_unique<nybble_future>(run, run->result.get_future());
    api::required(session, "session")->worker.add([run, session](const auto& stopping) {
      run->execute(*session, stopping);
    });
    return made;
  });
}

bool nybble_future_ready(const nybble_future* future) {
  return future != nullptr && (!future->result.valid() ||
                               future->result.wait_for(std::chrono::seconds(0)) == std::future_status::ready);
}

nybble_status nybble_future_wait(nybble_future* future, nybble_outputs** outputs) {
  return api::create(outputs, [&] {
    if (!api::required(future, "future")->result.valid())
      fail(ErrorKind::InvalidArgument, "the future has already been waited for");
    return future->result.get();
  });
}

void nybble_future_destroy(nybble_future* future) {
  if (future == nullptr) return;
  const std::shared_ptr<nybble_future::Run> run = future->run;
  run->abandoned = true;
  const std::scoped_lock lock(run->mutex);
  delete future;
}
