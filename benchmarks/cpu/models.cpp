#include "models.h"

#include "models/gpt2.h"
#include "models/minilm.h"
#include "models/resnet.h"

namespace benchmark {

using namespace tenter;

Definition define_model(const Job& job) {
  const std::string_view model = job.layout;
  models::Weights weights(job.folder, job.wants("backward"));
  const std::vector<int64_t> extents = job.arrays[0].shape();
  Shape shape(extents.begin(), extents.end());
  if (job.wants("symbolic")) shape[0] = size("tokens");
  const Tensor input = placeholder(shape, model == "resnet" ? f32 : i64, "input");

  if (model == "resnet") return {{input}, {models::resnet(weights, input, job.wants("winograd"))}};
  if (model == "gpt2") {
    const Tensor position = placeholder({}, i64, "position");
    const models::Step step = models::gpt2(weights, input, position());
    Definition all{{input, position}, {step.logits}};
    all.inputs.insert(all.inputs.end(), step.caches.begin(), step.caches.end());
    all.outputs.insert(all.outputs.end(), step.grown.begin(), step.grown.end());
    return all;
  }
  const Tensor state = models::minilm(weights, input);
  Definition all{{input}, {state}};
  if (job.wants("backward")) {
    const Tensor head = all.inputs.emplace_back(placeholder(state.shape(), f32, "head"));
    std::vector<Tensor> leaves;
    for (const auto& [name, weight] : weights.used()) leaves.push_back(weight);
    all.inputs.insert(all.inputs.end(), leaves.begin(), leaves.end());
    for (const Tensor& slope : gradient(state, leaves, head)) all.outputs.push_back(slope);
  }
  return all;
}

}  // namespace benchmark
