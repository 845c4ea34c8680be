// The example models on small random weights, against plain loops.
#include <numbers>
#include <numeric>

#include "models/gpt2.h"
#include "models/minilm.h"
#include "models/resnet.h"
#include "testing/data.h"
#include "testing/files.h"

namespace tenter::testing {
namespace {

using Row = std::vector<double>;
using Rows = std::vector<Row>;

// Weights that are drawn as plain loops first ask for them, and then saved for Tenter.
class RandomModel {
 public:
  Row draw(const std::string& name, const std::vector<int64_t>& shape, double low = -0.3) {
    if (!arrays_.contains(name)) arrays_.emplace(name, random_between(shape, f32, low, low + 0.6));
    return to_doubles(arrays_.at(name));
  }

  const std::filesystem::path& save(const nlohmann::json& settings = {}) const {
    nlohmann::json entries;
    std::string data;
    for (const auto& [name, array] : arrays_) {
      const size_t begin = data.size();
      data.append(static_cast<const char*>(array.data()), array.size() * sizeof(float));
      entries[name] = {
          {"dtype", "F32"}, {"shape", array.shape()}, {"data_offsets", {begin, data.size()}}};
    }
    const std::string header = entries.dump();
    const uint64_t length = header.size();
    write_file(folder_ / "model.safetensors",
               std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
    write_file(folder_ / "config.json", settings.dump());
    return folder_.path();
  }

  Rows look_up(const std::string& name, int64_t rows, int64_t width,
               const std::vector<int64_t>& ids) {
    const Row table = draw(name + ".weight", {rows, width});
    Rows found;
    for (const int64_t id : ids)
      found.emplace_back(table.begin() + id * width, table.begin() + (id + 1) * width);
    return found;
  }

  // GPT-2 stores its weights `turned`, with the inputs first.
  Rows linear(const Rows& x, const std::string& name, int64_t out, bool turned = false) {
    const int64_t in = std::ssize(x[0]);
    const Row w = draw(name + ".weight", {turned ? in : out, turned ? out : in});
    Rows y(x.size(), draw(name + ".bias", {out}));
    for (size_t t = 0; t < x.size(); ++t) {
      for (int64_t o = 0; o < out; ++o) {
        for (int64_t i = 0; i < in; ++i) y[t][o] += x[t][i] * w[turned ? i * out + o : o * in + i];
      }
    }
    return y;
  }

  Rows norm(Rows x, const std::string& name, double epsilon) {
    const int64_t width = std::ssize(x[0]);
    const Row gamma = draw(name + ".weight", {width}, 0.7), beta = draw(name + ".bias", {width});
    for (Row& row : x) {
      double mean = 0, variance = 0;
      for (const double v : row) mean += v / static_cast<double>(width);
      for (const double v : row) variance += (v - mean) * (v - mean) / static_cast<double>(width);
      for (int64_t c = 0; c < width; ++c)
        row[c] = (row[c] - mean) / std::sqrt(variance + epsilon) * gamma[c] + beta[c];
    }
    return x;
  }

  // With its batch norm. An image has a row of pixels for each channel, and is square.
  Rows conv(const Rows& x, const std::string& name, const std::string& norm, int64_t out,
            int64_t taps, int64_t stride) {
    const int64_t in = std::ssize(x), side = side_of(x), after = (side - 1) / stride + 1;
    const Row w = draw(name + ".weight", {out, in, taps, taps}),
              gamma = draw(norm + ".weight", {out}), beta = draw(norm + ".bias", {out}),
              mean = draw(norm + ".running_mean", {out}),
              variance = draw(norm + ".running_var", {out}, 0.5);
    Rows y(out, Row(after * after));
    for (int64_t o = 0; o < out; ++o) {
      for (int64_t at = 0; at < after * after; ++at) {
        double total = 0;
        for (int64_t term = 0; term < in * taps * taps; ++term) {
          const int64_t row = at / after * stride + term / taps % taps - taps / 2;
          const int64_t column = at % after * stride + term % taps - taps / 2;
          if (std::min(row, column) >= 0 && std::max(row, column) < side)
            total += x[term / taps / taps][row * side + column] * w[o * in * taps * taps + term];
        }
        y[o][at] = (total - mean[o]) / std::sqrt(variance[o] + 1e-5) * gamma[o] + beta[o];
      }
    }
    return y;
  }

  static int64_t side_of(const Rows& image) { return std::lround(std::sqrt(image[0].size())); }

 private:
  TemporaryFolder folder_;
  std::map<std::string, Array> arrays_;
};

Rows plus(Rows a, const Rows& b) {
  for (size_t r = 0; r < a.size(); ++r) {
    for (size_t c = 0; c < a[r].size(); ++c) a[r][c] += b[r][c];
  }
  return a;
}

Rows each(Rows x, double (*function)(double)) {
  for (Row& row : x) std::ranges::transform(row, row.begin(), function);
  return x;
}

Rows columns(const Rows& x, int64_t begin, int64_t count) {
  Rows part;
  for (const Row& row : x) part.emplace_back(row.begin() + begin, row.begin() + begin + count);
  return part;
}

Rows attend(const Rows& q, const Rows& k, const Rows& v, size_t heads, bool causal) {
  const size_t depth = q[0].size() / heads;
  Rows mixed(q.size(), Row(q[0].size()));
  for (size_t i = 0; i < q.size(); ++i) {
    for (size_t c = 0; c < q[0].size(); ++c) {
      double mass = 0;
      for (size_t j = 0; j < (causal ? i + 1 : q.size()); ++j) {
        double score = 0;
        for (size_t d = c - c % depth; d < c - c % depth + depth; ++d) score += q[i][d] * k[j][d];
        mass += score = std::exp(score / std::sqrt(depth));
        mixed[i][c] += score * v[j][c];
      }
      mixed[i][c] /= mass;
    }
  }
  return mixed;
}

Row flat(const Rows& rows) {
  Row all;
  for (const Row& row : rows) all.insert(all.end(), row.begin(), row.end());
  return all;
}

constexpr int64_t kWords = 37, kPlaces = 13, kWidth = 24, kHeads = 3, kLayers = 2;

std::vector<int64_t> places_of(const std::vector<int64_t>& ids) {
  std::vector<int64_t> places(ids.size());
  std::iota(places.begin(), places.end(), 0);
  return places;
}

Rows plain_bert(RandomModel& m, const std::vector<int64_t>& ids) {
  Rows x = plus(m.look_up("embeddings.word_embeddings", kWords, kWidth, ids),
                m.look_up("embeddings.position_embeddings", kPlaces, kWidth, places_of(ids)));
  x = plus(x, m.look_up("embeddings.token_type_embeddings", 2, kWidth,
                        std::vector<int64_t>(ids.size())));
  x = m.norm(x, "embeddings.LayerNorm", 1e-12);
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string at = fmt::format("encoder.layer.{}.", layer);
    const Rows q = m.linear(x, at + "attention.self.query", kWidth),
               k = m.linear(x, at + "attention.self.key", kWidth),
               v = m.linear(x, at + "attention.self.value", kWidth);
    x = plus(x, m.linear(attend(q, k, v, kHeads, false), at + "attention.output.dense", kWidth));
    x = m.norm(x, at + "attention.output.LayerNorm", 1e-12);
    const Rows hidden = each(m.linear(x, at + "intermediate.dense", 53),
                             [](double h) { return h * std::erfc(-h / std::numbers::sqrt2) / 2; });
    x = plus(x, m.linear(hidden, at + "output.dense", kWidth));
    x = m.norm(x, at + "output.LayerNorm", 1e-12);
  }
  return x;
}

// The likeliest next token, with no cache.
int64_t plain_gpt2(RandomModel& m, const std::vector<int64_t>& ids) {
  Rows x = plus(m.look_up("transformer.wte", kWords, kWidth, ids),
                m.look_up("transformer.wpe", kPlaces, kWidth, places_of(ids)));
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string at = fmt::format("transformer.h.{}.", layer);
    const Rows all = m.linear(m.norm(x, at + "ln_1", 1e-5), at + "attn.c_attn", 3 * kWidth, true);
    const Rows mixed = attend(columns(all, 0, kWidth), columns(all, kWidth, kWidth),
                              columns(all, 2 * kWidth, kWidth), kHeads, true);
    x = plus(x, m.linear(mixed, at + "attn.c_proj", kWidth, true));
    const Rows hidden =
        each(m.linear(m.norm(x, at + "ln_2", 1e-5), at + "mlp.c_fc", 53, true), [](double h) {
          return h * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (h + 0.044715 * h * h * h))) /
                 2;
        });
    x = plus(x, m.linear(hidden, at + "mlp.c_proj", kWidth, true));
  }
  const Row last = m.norm(x, "transformer.ln_f", 1e-5).back();
  Row logits;
  for (int64_t word = 0; word < kWords; ++word) {
    const Row vector = m.look_up("transformer.wte", kWords, kWidth, {word})[0];
    logits.push_back(std::inner_product(last.begin(), last.end(), vector.begin(), 0.0));
  }
  return std::ranges::max_element(logits) - logits.begin();
}

Rows plain_resnet(RandomModel& m, const Rows& image, int64_t width) {
  const auto relu = [](double v) { return std::max(v, 0.0); };
  const Rows stem = each(m.conv(image, "conv1", "bn1", width, 7, 2), relu);
  const int64_t side = RandomModel::side_of(stem), after = (side + 1) / 2;
  Rows x(width, Row(after * after));
  for (int64_t c = 0; c < width; ++c) {
    for (int64_t at = 0; at < after * after * 9; ++at) {
      const int64_t row = std::clamp<int64_t>(at / 9 / after * 2 + at / 3 % 3 - 1, 0, side - 1);
      const int64_t column = std::clamp<int64_t>(at / 9 % after * 2 + at % 3 - 1, 0, side - 1);
      x[c][at / 9] = std::max(x[c][at / 9], stem[c][row * side + column]);
    }
  }
  for (int block = 0; block < 8; ++block) {
    const std::string at = fmt::format("layer{}.{}.", block / 2 + 1, block % 2);
    const bool shrinks = block == 2 || block == 6;
    const Rows inner = each(m.conv(x, at + "conv1", at + "bn1", width, 3, shrinks ? 2 : 1), relu);
    if (shrinks) x = m.conv(x, at + "downsample.0", at + "downsample.1", width, 1, 2);
    x = each(plus(x, m.conv(inner, at + "conv2", at + "bn2", width, 3, 1)), relu);
  }
  Row means;
  for (const Row& pixels : x)
    means.push_back(std::reduce(pixels.begin(), pixels.end()) / static_cast<double>(pixels.size()));
  return m.linear({means}, "fc", 11);
}

}  // namespace

TEST_CASE("models: MiniLM encodes texts of any length") {
  RandomModel model;
  plain_bert(model, {0});
  models::Weights weights(
      model.save({{"num_hidden_layers", kLayers}, {"num_attention_heads", kHeads}}));
  const Tensor ids = placeholder({size("tokens", {.typical = 8})}, i64, "ids");
  const Kernel encode = auto_build({ids}, {models::minilm(weights, ids)});
  for (const int64_t count : {1, 7, 13}) {
    const Array text = random_between({count}, i64, 0, kWords), state = junk({count, kWidth});
    encode(text, state);
    const auto tokens = text.values<int64_t>();
    expect_close(state, flat(plain_bert(model, {tokens.begin(), tokens.end()})));
  }
  refuses<ArgumentError>([&] { results_of(encode, {Array({kPlaces + 1}, i64)}); }, {"tokens"});
  refuses<std::invalid_argument>([&] { weights["pooler"]; }, {"no weight pooler"});
}

TEST_CASE("models: GPT-2 with a cache picks the tokens that it would without") {
  RandomModel model;
  plain_gpt2(model, {0});
  models::Generator generator(model.save({{"n_layer", kLayers}, {"n_head", kHeads}}));
  std::vector<int64_t> text;
  for (const double token : to_doubles(random_between({kPlaces}, i64, 0, kWords))) {
    text.push_back(static_cast<int64_t>(token));
    CHECK(generator.append(text.back()) == plain_gpt2(model, text));
  }
  refuses<ArgumentError>([&] { generator.append(0); }, {"13"});
}

TEST_CASE("models: ResNet classifies, directly and by Winograd's method") {
  constexpr int64_t kSide = 67;
  RandomModel model;
  const Array image = random_array({1, 3, kSide, kSide});
  Rows planes;
  for (int64_t c = 0; c < 3; ++c)
    planes.push_back(columns({to_doubles(image)}, c * kSide * kSide, kSide * kSide)[0]);
  const Row logits = flat(plain_resnet(model, planes, 16));
  models::Weights weights(model.save());
  const Tensor input = placeholder({1, 3, kSide, kSide}, f32, "image");
  for (const bool winograd : {false, true}) {
    const Array got = junk({1, 11});
    auto_build({input}, {models::resnet(weights, input, winograd)})(image, got);
    expect_close(got, logits);
  }
}

}  // namespace tenter::testing
