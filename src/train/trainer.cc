#include "headrace/trainer.h"

#include <mutex>

#include "base/fail.h"
#include "data/classes.h"
#include "data/description.h"
#include "data/image_input.h"
#include "formats/model_file.h"
#include "graph/graph_builder.h"
#include "profile/session.h"
#include "train/fit.h"
#include "train/network/graph_edits.h"
#include "train/session.h"

namespace hr {

using train::Dataset;
using train::ProcessGroup;
using train::Session;

// Of several ranks, only the first writes.
static void write_once(const Session& session, ProcessGroup::FileKind file,
                       const std::function<void()>& write) {
  if (session.group() != nullptr) {
    session.group()->write_on_rank_zero(file, write);
  } else {
    write();
  }
}

Trainer::Trainer(const std::filesystem::path& path, const TrainerOptions& options) {
  profile::start_from_environment();
  GraphDef graph = train::with_weights_in_memory(read_model(path, options.model.signature));
  try {
    session_ = std::make_shared<Session>(std::move(graph), options, path);
  } catch (const ModelError&) {
    rethrow_at(quote(path.native()));
  }
}

Trainer::Trainer(const Graph& graph, const TrainerOptions& options) {
  profile::start_from_environment();
  if (!options.model.signature.empty())
    fail<InputError>("a Graph has no signatures; choose one in Graph::load");
  GraphDef source = train::with_weights_in_memory(GraphBuilder::of(graph).graph());
  session_ = std::make_shared<Session>(std::move(source), options, /*path=*/"");
}

const std::vector<TensorSpec>& Trainer::inputs() const { return session_->model().inputs; }
const std::vector<TensorSpec>& Trainer::outputs() const { return session_->model().outputs; }
int64_t Trainer::batch_size() const { return *session_->settings().batch_size; }
int Trainer::rank() const { return session_->rank(); }
int Trainer::ranks() const { return session_->rank_count(); }
void Trainer::check_export(const std::filesystem::path& path) const { session_->check_export(path); }

ModelSummary Trainer::compile(const NamedShapes& shapes) const {
  const std::lock_guard lock(session_->mutex);
  return session_->compile(shapes);
}

double Trainer::step(const Samples& x, const Samples& y) const {
  const std::lock_guard lock(session_->mutex);
  return session_->step([&] { return Dataset(session_->model(), x, y); }).loss;
}

History Trainer::fit(const Samples& x, const Samples& y, const FitOptions& options) const {
  const std::lock_guard lock(session_->mutex);
  return train::fit(*session_, std::pair(x, y), options);
}

History Trainer::fit(const DataSource& data, const FitOptions& options) const {
  const std::lock_guard lock(session_->mutex);
  return train::fit(*session_, data, options);
}

Metrics Trainer::evaluate(const Samples& x, const Samples& y) const {
  const std::lock_guard lock(session_->mutex);
  return train::evaluate(*session_, std::pair(x, y));
}

Metrics Trainer::evaluate(const DataSource& data) const {
  const std::lock_guard lock(session_->mutex);
  return train::evaluate(*session_, data);
}

DataDescription Trainer::description() const {
  const std::lock_guard lock(session_->mutex);
  return session_->description;
}

static void check_class_names(const train::Session& session, const std::vector<std::string>& names) {
  if (names.empty() || names == session.description.classes) return;
  const int64_t count = std::ssize(names);
  const int64_t scores = data::class_count_of(data::scores_of(session.model())).value_or(count);
  // A head may have been given spare scores on purpose.
  if (count > scores || (count < scores && !session.settings().classes))
    fail<InputError>("there are ", count, " names of classes, but the model has ", scores);
}

// What `given` leaves empty stays as it is.
static DataDescription changed_description(const train::Session& session, const DataDescription& given) {
  check_class_names(session, given.classes);
  data::ImageInput::check_fit(session.model().inputs, given.images);
  const DataDescription& known = session.description;
  return {.classes = given.classes.empty() ? known.classes : given.classes,
          .images = data::completed(given.images, known.images),
          .columns = given.columns.empty() ? known.columns : given.columns};
}

void Trainer::describe(const DataDescription& description) const {
  const std::lock_guard lock(session_->mutex);
  session_->description = changed_description(*session_, description);
}

NamedTensors Trainer::gradients(const Samples& x, const Samples& y) const {
  const std::lock_guard lock(session_->mutex);
  return session_->gradients(Dataset(session_->model(), x, y));
}

NamedTensors Trainer::weights() const {
  const std::lock_guard lock(session_->mutex);
  NamedTensors all = session_->network().weights();
  for (auto& [name, tensor] : all) tensor = tensor.clone();
  return all;
}

void Trainer::save(const std::filesystem::path& path) const {
  const std::lock_guard lock(session_->mutex);
  write_once(*session_, ProcessGroup::FileKind::kCheckpoint, [&] { session_->save(path); });
}

void Trainer::restore(const std::filesystem::path& path) const {
  const std::lock_guard lock(session_->mutex);
  session_->restore(path);
}

void Trainer::export_model(const std::filesystem::path& path, const DataDescription& description) const {
  const std::lock_guard lock(session_->mutex);
  const DataDescription whole = changed_description(*session_, description);
  write_once(*session_, ProcessGroup::FileKind::kModel, [&] { session_->network().export_to(path, whole); });
}

ModelStats Trainer::stats() const {
  const std::lock_guard lock(session_->mutex);
  return session_->stats();
}

int64_t Trainer::epochs_done() const {
  const std::lock_guard lock(session_->mutex);
  return session_->position.epochs;
}

FunctionPp Trainer::as_function() const {
  const size_t input_count = inputs().size();
  const auto train_on_batch = [trainer = *this, input_count](void*, FlowCall& call) {
    std::vector<Tensor> x;
    std::vector<Tensor> y;
    for (const Message& message : call.inputs()) {
      std::vector<Tensor>& list = x.size() < input_count ? x : y;
      list.push_back(message.tensor());
    }
    call.emit(Tensor::scalar(trainer.step(x, y)));
  };
  return FunctionPp(FunctionPp::Definition{.call = train_on_batch,
                                           .name = "trainer",
                                           .least_inputs = input_count + 1,
                                           .most_inputs = input_count + outputs().size()});
}

}  // namespace hr
