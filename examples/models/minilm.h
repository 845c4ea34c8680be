// all-MiniLM-L6-v2, or any other BERT encoder.
#pragma once

#include "weights.h"

namespace models {

/// The last hidden state, `[tokens, width]`, for the token ids of one text.
inline te::Tensor minilm(Weights& w, const te::Tensor& ids) {
  const auto linear = [&](const te::Tensor& x, const std::string& name) {
    return ops::linear(x, w[name + ".weight"], w[name + ".bias"], name);
  };
  const auto norm = [&](const te::Tensor& x, const std::string& name) {
    return ops::layer_norm(x, w[name + ".weight"], w[name + ".bias"], 1e-12, name);
  };

  const te::Tensor words = ops::embedding(ids, w["embeddings.word_embeddings.weight"]),
                   places = w["embeddings.position_embeddings.weight"],
                   types = w["embeddings.token_type_embeddings.weight"];
  te::Tensor x = te::compute(
      words.shape(), [&](te::Var t, te::Var c) { return words(t, c) + types(0, c) + places(t, c); },
      "embeddings");
  x = norm(x, "embeddings.LayerNorm");

  const int64_t layers = w.setting("num_hidden_layers"), heads = w.setting("num_attention_heads");
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = "encoder.layer." + std::to_string(layer) + ".";
    const auto project = [&](const char* name) {
      return split_heads(linear(x, at + "attention.self." + name), heads);
    };
    const te::Tensor query = project("query"), key = project("key"), value = project("value");
    const te::Tensor mixed = join_heads(ops::attention(query, key, value));
    x = norm(ops::add(linear(mixed, at + "attention.output.dense"), x),
             at + "attention.output.LayerNorm");
    const te::Tensor hidden = ops::gelu(linear(x, at + "intermediate.dense"));
    x = norm(ops::add(linear(hidden, at + "output.dense"), x), at + "output.LayerNorm");
  }
  return x;
}

}  // namespace models
