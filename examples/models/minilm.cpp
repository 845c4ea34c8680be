// Prints the sentence embedding of a text, from the token ids that the model's tokenizer gives.
#include "minilm.h"

#include <iostream>

using namespace models;

namespace {

te::Kernel compile_embedding(const std::filesystem::path& folder) {
  Weights weights(folder);
  const te::Tensor ids = te::placeholder({te::size("tokens", {.typical = 64})}, te::i64, "ids");
  const te::Tensor mean = ops::reduce(minilm(weights, ids), ops::Reduction::Mean, {0});
  const te::Axis k = te::reduce_axis(mean.shape()[0], "k");
  const auto unit = [&](te::Var c) { return mean(c) / te::sqrt(te::sum(mean(k) * mean(k), k)); };
  return te::auto_build({ids}, {te::compute(mean.shape(), unit, "embedding")});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("Usage: example_minilm FOLDER TOKEN_ID...");
  const te::Array ids({argc - 2}, te::i64);
  for (int at = 2; at < argc; ++at) ids.values<int64_t>()[at - 2] = std::stoll(argv[at]);

  const te::Array embedding = te::results_of(compile_embedding(argv[1]), {ids}).front();
  for (const float value : embedding.values<float>()) std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
