// The stages of attention, in the public language alone. To change the score, copy this file, edit
// `Attention::scores`, and multiply the formula of `score_gradients` by the slope of your change.
//
// The output, the gradient of the queries, and those of the keys and values each have scores of
// their own, which a schedule can compute a block of rows or columns at a time and then forget.
#pragma once

#include <tenter/tenter.h>

#include <cmath>
#include <limits>

namespace tenter::ops::attention_stages {

using Indices = std::vector<Expr>;

inline bool are_equal(const Expr& a, const Expr& b) { return simplify(a - b).as_int() == 0; }

// 16-bit floats are summed in f32.
inline Expr wide(const Expr& value) {
  return value.dtype().bits() == 16 ? cast(f32, value) : value;
}

// The element of a tensor of `shape` that broadcasting repeats at `at`.
inline Indices repeated_at(const Shape& shape, Indices at) {
  at.erase(at.begin(), at.end() - std::ssize(shape));
  for (size_t d = 0; d < shape.size(); ++d) at[d] = shape[d].as_int() == 1 ? Expr(0) : at[d];
  return at;
}

// Each block of this many queries reduces over the same keys, as a tile of registers or a matrix
// unit requires. A key that one of the queries must not see gets the weight 0.
constexpr int64_t kQueriesInBlock = 64;

// The indices of an element of any tensor here: those of its head, and two more.
struct Element {
  explicit Element(const Indices& at)
      : head(at.begin(), at.end() - 2), row(at.end()[-2]), column(at.back()) {}

  Indices head;
  Expr row, column;
};

inline Indices joined(Indices head, const Indices& rest) {
  head.insert(head.end(), rest.begin(), rest.end());
  return head;
}

// All but the last of an element's indices, or of a shape's extents.
inline Indices row_of(const Indices& at) { return {at.begin(), at.end() - 1}; }

inline Tensor first_columns(const Tensor& x, const Shape& shape, const std::string& name) {
  return compute(shape, [&](const Indices& at) { return x(at); }, name);
}

// The indices from `index - before` to `index + after`. A missing side has no limit.
struct Band {
  std::optional<Expr> before, after;

  Expr holds(const Expr& index, const Expr& other) const {
    return (before ? other >= index - *before : true) && (after ? other <= index + *after : true);
  }
  // The same for any index in the block that `index` is in.
  Expr holds_in_block(const Expr& index, const Expr& other) const {
    const Expr first = index / kQueriesInBlock * kQueriesInBlock;
    return Band{before, {}}.holds(first, other) &&
           Band{{}, after}.holds(first + (kQueriesInBlock - 1), other);
  }
};

class Attention {
 public:
  Attention(const Tensor& query, const Tensor& key, const Tensor& value, AttentionOptions options)
      : query_(query),
        // A schedule can stage each operand of a product only if they are two tensors.
        key_(key == query ? first_columns(key, key.shape(), key.name() + ".keys") : key),
        value_(value),
        options_(std::move(options)),
        heads_(Element(query.shape()).head),
        queries_(query.shape().end()[-2]),
        keys_(key.shape().end()[-2]) {
    const Expr offset = cast(i64, options_.offset);
    if (options_.window) band_ = {*options_.window - 1 - offset, *options_.window - 1 + offset};
    if (options_.causal) band_.after = offset;
    if (!heads_.empty() && !are_equal(heads_.back(), key.shape().end()[-3]))
      group_ = heads_.back() / key.shape().end()[-3];
  }

  // The output, and each row's softmax statistics. Those are repeated in every column, so that one
  // kernel can give all three.
  struct Results {
    Tensor output, largest, inverse_sum;
  };

  Results forward() const {
    const Softmax softmax = softmax_of(options_.name);
    const std::vector<Tensor> results = compute_tuple(
        joined(heads_, {queries_, value_.shape().back()}),
        [&](const Indices& at) {
          const Expr total = softmax.total(row_of(at)),
                     inverse_sum = select(total == 0, 0, 1 / total);
          return Tuple{
              cast(value_.dtype(), over_keys(softmax.weights, value_, Element(at)) * inverse_sum),
              softmax.largest(row_of(at)), inverse_sum};
        },
        options_.name + ".results");
    return {first_columns(results[0], results[0].shape(), options_.name), results[1], results[2]};
  }

  // The gradients of the query, the key, the value and a mask of floats.
  std::vector<Tensor> backward(const Results& results, const Tensor& head) const {
    const std::string name = options_.name + ".grad";
    const Rows rows = rows_of(results, head, name);
    const auto slopes = [&](DType dtype, const std::string& whose) {
      const Tensor all = scores(whose);
      return score_gradients([&](const Indices& at) { return weight(all, rows, at); }, rows, head,
                             dtype, whose);
    };
    const Tensor for_query = slopes(query_.dtype(), name + ".query");
    std::vector<Tensor> gradients = key_and_value_gradients(rows, head, name + ".keys");
    gradients.insert(
        gradients.begin(),
        compute(
            query_.shape(),
            [&](const Indices& at) { return scaled(over_keys(for_query, key_, Element(at))); },
            name + ".query"));
    if (has_bias()) {
      const Tensor& bias = options_.mask.value();
      const Tensor spread = compute(score_shape(), [&](const Indices& at) {
        return wide(bias(repeated_at(bias.shape(), at)));
      });
      gradients.push_back(gradient(spread, {bias}, slopes(spread.dtype(), name + ".mask"))[0]);
    }
    return gradients;
  }

  bool has_bias() const { return options_.mask && options_.mask->dtype().is_float(); }

 private:
  using Formula = std::function<Expr(const Indices&)>;
  // A softmax that has not been divided by its sum yet.
  struct Softmax {
    Tensor largest, weights, total;
  };
  // What the backward pass keeps of each query. A log-sum-exp in place of the first two would lose
  // the sum beside a huge score.
  struct Rows {
    Tensor largest, inverse_sum;
    Tensor expected;  // rowsum(output * its gradient), which FlashAttention calls D
  };

  Shape score_shape() const { return joined(heads_, {queries_, keys_}); }

  Expr scale(const Expr& like) const {
    if (options_.scale) return cast(like.dtype(), *options_.scale);
    return cast(like.dtype(), 1 / sqrt(cast(f64, maximum(query_.shape().back(), 1))));
  }

  Expr scaled(const Expr& total) const { return cast(query_.dtype(), total * scale(total)); }

  // The head of the keys and values that a head of the queries reads.
  Indices shared_head(Indices head) const {
    if (group_) head.back() = head.back() / *group_;
    return head;
  }

  // A row of `by_query` times a row of `by_key`.
  Expr dot(const Tensor& by_query, const Tensor& by_key, const Element& at) const {
    const Axis d = reduce_axis(by_query.shape().back(), "d");
    return sum(wide(by_query(joined(at.head, {at.row, d}))) *
                   wide(by_key(joined(shared_head(at.head), {at.column, d}))),
               d);
  }

  Tensor scores(const std::string& name) const {
    const auto score = [&](const Indices& at) {
      const Expr product = dot(query_, key_, Element(at));
      Expr value = product * scale(product), is_seen = band_.holds(at.end()[-2], at.back());
      if (options_.mask) {
        const Expr mask = (*options_.mask)(repeated_at(options_.mask->shape(), at));
        if (has_bias()) {
          value += cast(value.dtype(), mask);
        } else {
          is_seen = is_seen && mask;
        }
      }
      return select(is_seen, value, -HUGE_VAL);
    };
    return compute(score_shape(), score, name + ".scores");
  }

  Tensor like_scores(DType dtype, const Formula& formula, const std::string& name) const {
    return compute(
        score_shape(), [&](const Indices& at) { return cast(dtype, formula(at)); }, name);
  }

  Softmax softmax_of(const std::string& name) const {
    const Tensor all = scores(name);
    // With minus infinity as the init, a row with no key would give NaN.
    const double lowest = all.dtype() == f64 ? std::numeric_limits<double>::lowest()
                                             : std::numeric_limits<float>::lowest();
    const Tensor largest = compute(
        joined(heads_, {queries_}),
        [&](const Indices& at) {
          const Axis j = reduce_axis(keys_, "j");
          const Expr is_near = band_.holds_in_block(at.back(), j);
          return max(all(joined(at, {j})), j, {.init = lowest, .where = is_near});
        },
        name + ".max");
    const Tensor weights = like_scores(
        value_.dtype(), [&](const Indices& at) { return exp(all(at) - largest(row_of(at))); },
        name + ".exp");
    const Tensor total = compute(
        largest.shape(),
        [&](const Indices& at) {
          const Axis j = reduce_axis(keys_, "j");
          const Expr is_near = band_.holds_in_block(at.back(), j);
          return sum(wide(weights(joined(at, {j}))), j, {.where = is_near});
        },
        name + ".sum");
    return {largest, weights, total};
  }

  // An element of `weights * by_key`.
  Expr over_keys(const Tensor& weights, const Tensor& by_key, const Element& at) const {
    const Axis j = reduce_axis(keys_, "j");
    const Expr is_near = band_.holds_in_block(at.row, j);
    return sum(wide(weights(joined(at.head, {at.row, j}))) *
                   wide(by_key(joined(shared_head(at.head), {j, at.column}))),
               j, {.where = is_near});
  }

  // An element of `weights^T * by_query`, summed over the heads of a group.
  Expr over_queries(const Tensor& weights, const Tensor& by_query, const Element& at) const {
    Indices head = at.head;
    std::vector<Axis> axes;
    if (group_) head.back() = head.back() * *group_ + axes.emplace_back(reduce_axis(*group_, "g"));
    const Axis i = axes.emplace_back(reduce_axis(queries_, "i"));
    const Expr is_near = Band{band_.after, band_.before}.holds_in_block(at.row, i);
    return sum(
        wide(weights(joined(head, {i, at.row}))) * wide(by_query(joined(head, {i, at.column}))),
        axes, {.where = is_near});
  }

  Rows rows_of(const Results& results, const Tensor& head, const std::string& name) const {
    const Shape queries = joined(heads_, {queries_});
    const Axis e = reduce_axis(head.shape().back(), "e");
    // With no columns, these give every key the weight 0.
    const Axis first = reduce_axis(minimum(head.shape().back(), 1), "e");
    const auto largest = [&](const Indices& at) {
      return min(results.largest(joined(at, {first})), first);
    };
    const auto inverse_sum = [&](const Indices& at) {
      return sum(results.inverse_sum(joined(at, {first})), first);
    };
    const auto expected = [&](const Indices& at) {
      return sum(wide(results.output(joined(at, {e}))) * wide(head(joined(at, {e}))), e);
    };
    return {compute(queries, largest, name + ".max"),
            compute(queries, inverse_sum, name + ".share"),
            compute(queries, expected, name + ".expected")};
  }

  // An element of the softmax, computed again.
  static Expr weight(const Tensor& scores, const Rows& rows, const Indices& at) {
    return exp(scores(at) - rows.largest(row_of(at))) * rows.inverse_sum(row_of(at));
  }

  Tensor score_gradients(const Formula& weights, const Rows& rows, const Tensor& head, DType dtype,
                         const std::string& name) const {
    const auto formula = [&](const Indices& at) {
      return weights(at) * (dot(head, value_, Element(at)) - rows.expected(row_of(at)));
    };
    return like_scores(dtype, formula, name + ".slopes");
  }

  // The two share their weights, so they come from one stage, which is as wide as the wider.
  std::vector<Tensor> key_and_value_gradients(const Rows& rows, const Tensor& head,
                                              const std::string& name) const {
    const Tensor all = scores(name);
    const Tensor weights = like_scores(
        value_.dtype(), [&](const Indices& at) { return weight(all, rows, at); },
        name + ".weights");
    const Tensor slopes = score_gradients([&](const Indices& at) { return wide(weights(at)); },
                                          rows, head, query_.dtype(), name);
    const Tensor for_key = compute(
        key_.shape(), [&](const Indices& at) { return over_queries(slopes, query_, Element(at)); },
        name + ".key");
    const Tensor for_value = compute(
        value_.shape(), [&](const Indices& at) { return over_queries(weights, head, Element(at)); },
        name + ".value");
    const Expr depth = key_.shape().back(), width = value_.shape().back();
    const bool is_even = are_equal(depth, width);
    const std::vector<Tensor> both = compute_tuple(
        joined(row_of(key_.shape()), {is_even ? depth : maximum(depth, width)}),
        [&](const Indices& at) {
          const auto within = [&](const Expr& end, const Expr& value) {
            return is_even ? value : select(at.back() < end, value, 0);
          };
          return Tuple{within(depth, scaled(for_key(at))),
                       within(width, cast(value_.dtype(), for_value(at)))};
        },
        name);
    return {first_columns(both[0], key_.shape(), name + ".of_key"),
            first_columns(both[1], value_.shape(), name + ".of_value")};
  }

  Tensor query_, key_, value_;
  AttentionOptions options_;
  Shape heads_;  // the query's dimensions before its last two
  Expr queries_, keys_;
  Band band_;                  // the keys that a query sees
  std::optional<Expr> group_;  // the heads of queries for each head of keys, unless that is 1
};

/// Attention with its backward pass, for arguments that `ops::attention` would accept.
inline Tensor define(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  const Attention parts(query, key, value, options);
  const Attention::Results results = parts.forward();
  std::vector<Tensor> inputs{query, key, value};
  if (parts.has_bias()) inputs.push_back(options.mask.value());
  return with_gradient(results.output, inputs,
                       [=](const Tensor& head) { return parts.backward(results, head); });
}

}  // namespace tenter::ops::attention_stages
