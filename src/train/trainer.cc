#include "headrace/trainer.h"

#include "base/fail.h"
#include "formats/model_file.h"
#include "graph/graph_builder.h"
#include "profile/session.h"
#include "train/session.h"

namespace hr {
namespace {

using train::Dataset, train::Session;

class Turn {
 public:
  explicit Turn(Session& session) : session_(session), lock_(session.mutex) {}
  Session* operator->() const { return &session_; }
  Session& operator*() const { return session_; }

 private:
  Session& session_;
  std::lock_guard<train::TurnLock> lock_;
};

void write_once(const Session& session, train::Ranks::File file, const std::function<void()>& write) {
  session.ranks() != nullptr ? session.ranks()->write_once(file, write) : write();
}

}  // namespace

Trainer::Trainer(const std::filesystem::path& path, const TrainerOptions& options) {
  profile::start_from_environment();
  GraphDef graph = train::detached(read_model(path, options.model.signature));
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
  session_ = std::make_shared<Session>(train::detached(GraphBuilder::of(graph).graph()), options, "");
}

const std::vector<TensorSpec>& Trainer::inputs() const { return session_->model().inputs; }
const std::vector<TensorSpec>& Trainer::outputs() const { return session_->model().outputs; }

ModelSummary Trainer::compile(const NamedShapes& shapes) const { return Turn(*session_)->compile(shapes); }

double Trainer::step(const Samples& x, const Samples& y) const {
  return Turn(*session_)->step([&] { return Dataset(session_->model(), x, y); }).loss;
}

History Trainer::fit(const Samples& x, const Samples& y, const FitOptions& options) const {
  return train::fit(*Turn(*session_), {session_->model(), x, y}, options);
}

Metrics Trainer::evaluate(const Samples& x, const Samples& y) const {
  return train::evaluate(*Turn(*session_), {session_->model(), x, y});
}

NamedTensors Trainer::gradients(const Samples& x, const Samples& y) const {
  return Turn(*session_)->gradients({session_->model(), x, y});
}

NamedTensors Trainer::weights() const {
  const Turn session(*session_);
  NamedTensors all = session->network().weights();
  for (auto& [name, tensor] : all) tensor = tensor.clone();
  return all;
}

void Trainer::save(const std::filesystem::path& path) const {
  write_once(*Turn(*session_), train::Ranks::File::kCheckpoint, [&] { session_->save(path); });
}
void Trainer::restore(const std::filesystem::path& path) const { Turn(*session_)->restore(path); }
void Trainer::export_model(const std::filesystem::path& path) const {
  write_once(*Turn(*session_), train::Ranks::File::kModel, [&] { session_->network().export_to(path); });
}
void Trainer::check_export(const std::filesystem::path& path) const { session_->check_export(path); }
ModelStats Trainer::stats() const { return Turn(*session_)->stats(); }
int64_t Trainer::batch_size() const { return *session_->settings().batch_size; }
int64_t Trainer::epochs_done() const { return Turn(*session_)->position.epochs; }
int Trainer::rank() const { return session_->rank(); }
int Trainer::ranks() const { return session_->rank_count(); }

FunctionPp Trainer::as_function() const {
  const size_t count = inputs().size();
  const auto call = [trainer = *this, count](void*, FlowCall& current) {
    std::vector<Tensor> x, y;
    for (const Message& message : current.inputs()) (x.size() < count ? x : y).push_back(message.tensor());
    current.emit(Tensor::scalar(trainer.step(x, y)));
  };
  return FunctionPp(FunctionPp::Definition{
      .call = call, .name = "trainer", .least_inputs = count + 1, .most_inputs = count + outputs().size()});
}

}  // namespace hr
