// A model's folder, as Hugging Face lays it out: model.safetensors and config.json.
#pragma once

#include <tenter/tenter.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace models {

namespace te = tenter;
namespace ops = tenter::ops;

/// The weights in a folder, as tensors.
class Weights {
 public:
  /// Weights that are `trained` are placeholders, and the others are constants.
  explicit Weights(const std::filesystem::path& folder, bool trained = false)
      : arrays_(te::load_safetensors(folder / "model.safetensors")),
        folder_(folder),
        trained_(trained) {}

  /// Whether the file has this weight.
  bool has(const std::string& name) const { return arrays_.contains(name); }

  /// A weight. Each use of a name gives the same tensor.
  te::Tensor operator[](const std::string& name) {
    if (!has(name)) throw std::invalid_argument(folder_.string() + " has no weight " + name);
    if (!used_.contains(name)) {
      const te::Array& values = arrays_.at(name);
      const std::vector<int64_t> shape = values.shape();
      used_[name] = trained_ ? te::placeholder({shape.begin(), shape.end()}, values.dtype(), name)
                             : te::constant(values, name);
    }
    return used_[name];
  }

  /// The weights that have been used, by name.
  const std::map<std::string, te::Tensor>& used() const { return used_; }

  /// A whole number in config.json.
  int64_t setting(const std::string& name) const {
    std::ifstream file(folder_ / "config.json");
    if (!file) throw std::invalid_argument(folder_.string() + " has no config.json");
    return nlohmann::json::parse(file).at(name);
  }

 private:
  std::map<std::string, te::Array> arrays_;
  std::map<std::string, te::Tensor> used_;
  std::filesystem::path folder_;
  bool trained_;
};

/// `[tokens, heads * depth]` as `[heads, tokens, depth]`.
inline te::Tensor split_heads(const te::Tensor& x, int64_t heads) {
  return ops::transpose(ops::reshape(x, {x.shape()[0], heads, x.shape()[1] / heads}), {1, 0, 2});
}

/// The reverse.
inline te::Tensor join_heads(const te::Tensor& x) {
  return ops::reshape(ops::transpose(x, {1, 0, 2}), {x.shape()[1], x.shape()[0] * x.shape()[2]});
}

}  // namespace models
