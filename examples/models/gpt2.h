// distilgpt2, or any other GPT-2, with a cache of keys and values.
#pragma once

#include "weights.h"

namespace models {

/// One step of decoding.
struct Step {
  te::Tensor logits;               ///< `[1, vocabulary]`, for the token after the last
  std::vector<te::Tensor> caches;  ///< placeholders: the keys and the values of each layer
  std::vector<te::Tensor> grown;   ///< the same with the new tokens, in place
};

/// The step that reads the tokens `ids`, of which the first stands at `position` in the text.
inline Step gpt2(Weights& w, const te::Tensor& ids, const te::Expr& position) {
  const auto linear = [&](const te::Tensor& x, const std::string& name) {
    return ops::add(ops::matmul(x, w[name + ".weight"], name), w[name + ".bias"]);
  };
  const auto norm = [&](const te::Tensor& x, const std::string& name) {
    return ops::layer_norm(x, w[name + ".weight"], w[name + ".bias"], 1e-5, name);
  };
  const auto gelu = [](const te::Tensor& x) {
    const auto by_tanh = [&](te::Var t, te::Var c) {
      return 0.5 * x(t, c) *
             (1 + te::tanh(0.7978845608 * (x(t, c) + 0.044715 * te::pow(x(t, c), 3))));
    };
    return te::compute(x.shape(), by_tanh, "gelu");
  };

  const te::Tensor words = w["transformer.wte.weight"], places = w["transformer.wpe.weight"];
  const te::Expr tokens = ids.shape()[0], longest = places.shape()[0], width = places.shape()[1];
  const int64_t layers = w.setting("n_layer"), heads = w.setting("n_head");
  te::Tensor x =
      ops::add(ops::embedding(ids, words), ops::slice(places, 0, position, position + tokens));

  Step step;
  const auto append = [&](const te::Tensor& rows, const std::string& name) {
    const te::Tensor cache = te::placeholder({heads, longest, width / heads}, te::f32, name);
    te::Tensor all = te::update(cache, {0, position, 0}, rows);
    step.caches.push_back(cache);
    step.grown.push_back(te::in_place(cache, all));
    return all;
  };
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = "transformer.h." + std::to_string(layer) + ".";
    const te::Tensor thirds = linear(norm(x, at + "ln_1"), at + "attn.c_attn");
    const auto third = [&](int64_t which) {
      return split_heads(ops::slice(thirds, 1, which * width, (which + 1) * width), heads);
    };
    const te::Tensor keys = append(third(1), at + "keys"), values = append(third(2), at + "values");
    const te::Tensor mixed =
        ops::attention(third(0), keys, values, {.causal = true, .offset = position});
    x = ops::add(x, linear(join_heads(mixed), at + "attn.c_proj"));
    const te::Tensor hidden = gelu(linear(norm(x, at + "ln_2"), at + "mlp.c_fc"));
    x = ops::add(x, linear(hidden, at + "mlp.c_proj"));
  }
  step.logits = ops::linear(norm(ops::slice(x, 0, tokens - 1, tokens), "transformer.ln_f"), words);
  return step;
}

/// Greedy decoding, a token at a time.
class Generator {
 public:
  /// Compiles the model in `folder`.
  explicit Generator(const std::filesystem::path& folder) {
    Weights weights(folder);
    const te::Tensor ids = te::placeholder({1}, te::i64, "ids"),
                     position = te::placeholder({}, te::i64, "position");
    const Step step = gpt2(weights, ids, position());

    std::vector<te::Tensor> inputs{ids, position};
    arrays_ = {te::Array({1}, te::i64), te::Array({}, te::i64)};
    for (const te::Tensor& cache : step.caches) {
      inputs.push_back(cache);
      std::vector<int64_t> shape;
      for (const te::Expr& extent : cache.shape()) shape.push_back(extent.as_int().value());
      arrays_.emplace_back(shape, te::f32);
    }
    std::vector<te::Tensor> outputs = step.grown;
    outputs.push_back(ops::reduce(step.logits, ops::Reduction::Argmax, {1}));
    kernel_ = te::auto_build(inputs, outputs);
  }

  /// Appends a token to the text, and gives the likeliest next one.
  int64_t append(int64_t token) {
    arrays_[0].values<int64_t>()[0] = token;
    const te::Array next = te::results_of(kernel_, arrays_).front();
    ++arrays_[1].values<int64_t>()[0];
    return next.values<int64_t>()[0];
  }

 private:
  te::Kernel kernel_;
  std::vector<te::Array> arrays_;  // the token, its position and the caches
};

}  // namespace models
