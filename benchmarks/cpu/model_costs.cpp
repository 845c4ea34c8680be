// An example model in a process of its own: the memory that it holds, and what tuning it gains.
#include <fmt/core.h>

#include "models/gpt2.h"
#include "models/minilm.h"
#include "models/resnet.h"

using namespace models;

namespace {

struct Graph {
  std::vector<te::Tensor> inputs, outputs;

  std::vector<te::Tensor> arguments() const {
    std::vector<te::Tensor> all = inputs;
    all.insert(all.end(), outputs.begin(), outputs.end());
    return all;
  }
};

Graph define(const std::string& model, const std::filesystem::path& folder) {
  Weights weights(folder);
  if (model == "minilm") {
    const te::Tensor ids = te::placeholder({128}, te::i64, "ids");
    return {{ids}, {minilm(weights, ids)}};
  }
  if (model == "gpt2") {
    const te::Tensor ids = te::placeholder({1}, te::i64, "ids");
    const te::Tensor position = te::placeholder({}, te::i64, "position");
    const Step step = gpt2(weights, ids, position());
    Graph graph{{ids, position}, step.grown};
    graph.inputs.insert(graph.inputs.end(), step.caches.begin(), step.caches.end());
    graph.outputs.push_back(step.logits);
    return graph;
  }
  if (model != "resnet" && model != "winograd") throw std::invalid_argument("no model " + model);
  const te::Tensor images = te::placeholder({1, 3, 224, 224}, te::f32, "images");
  return {{images}, {resnet(weights, images, model == "winograd")}};
}

std::vector<te::Array> zeros_for(const std::vector<te::Tensor>& tensors) {
  std::vector<te::Array> arrays;
  for (const te::Tensor& tensor : tensors) {
    std::vector<int64_t> shape;
    for (const te::Expr& extent : tensor.shape()) shape.push_back(extent.as_int().value());
    arrays.emplace_back(shape, tensor.dtype());
  }
  return arrays;
}

double resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmRSS:") continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

void show_memory(const std::string& model, const std::filesystem::path& folder) {
  std::optional<Graph> graph = define(model, folder);
  const te::Kernel kernel = te::auto_build(graph->inputs, graph->outputs);
  const std::vector<te::Array> inputs = zeros_for(graph->inputs);
  graph.reset();
  te::results_of(kernel, inputs);
  const auto file = static_cast<double>(std::filesystem::file_size(folder / "model.safetensors"));
  fmt::print("{}: {:.0f} MB of weights, {:.0f} MB resident\n", model, file / 1e6,
             resident_bytes() / 1e6);
}

void show_tuning(const Graph& graph, int seconds, const std::filesystem::path& records) {
  const te::Tuned tuned = te::auto_tune(
      graph.outputs, graph.arguments(), te::Target::host(),
      {.trials = 1 << 20, .time_limit = std::chrono::seconds(seconds), .records = records});
  const te::Kernel kernels[] = {te::auto_build(graph.inputs, graph.outputs),
                                te::build(tuned.schedule, graph.arguments())};
  std::vector<te::Array> arrays = zeros_for(graph.inputs);
  for (const te::Array& output : te::results_of(kernels[0], arrays)) arrays.push_back(output);
  double best[] = {HUGE_VAL, HUGE_VAL};
  for (int turn = 0; turn < 40; ++turn)
    best[turn % 2] = std::min(best[turn % 2], te::time_kernel(kernels[turn % 2], arrays));
  fmt::print("{} trials: {:.2f} ms untuned, {:.2f} ms tuned\n", tuned.measured, best[0] * 1e3,
             best[1] * 1e3);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 5) {
    throw std::invalid_argument(
        "Usage: model_costs minilm|resnet|winograd|gpt2 FOLDER [SECONDS_TO_TUNE RECORDS]");
  }
  if (argc == 3) show_memory(argv[1], argv[2]);
  if (argc == 5) show_tuning(define(argv[1], argv[2]), std::stoi(argv[3]), argv[4]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
