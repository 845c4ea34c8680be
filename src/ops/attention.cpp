// Checks the arguments of attention, whose stages are in a file that a user can copy.
#include <cmath>

#include "ops/attention_stages.h"
#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  const Checker check{"attention", {query.shape(), key.shape(), value.shape()}};
  check.floats(query);
  check.same_type(query, key);
  check.same_type(query, value);
  const Shape &q = query.shape(), &k = key.shape(), &v = value.shape();
  const size_t rank = q.size();
  const auto batch = [&](const Shape& shape) {
    return Shape(shape.begin(), shape.end() - (rank == 2 ? 2 : 3));
  };
  check.require(rank >= 2 && k.size() == rank && v.size() == rank &&
                    same_extent(q.back(), k.back()) && same_shape(batch(q), batch(k)) &&
                    same_shape(without(k, rank - 1), without(v, rank - 1)),
                "{}, {} and {} must be [..., H, Lq, D], [..., G, Lk, D] and [..., G, Lk, E].",
                describe(query), describe(key), describe(value));
  if (rank > 2 && !same_extent(q[rank - 3], k[rank - 3])) {
    const Expr &heads = q[rank - 3], &groups = k[rank - 3];
    check.require(groups.as_int() != 0 && simplify(heads % groups).as_int() == 0,
                  "the {} heads of {} must be a multiple of the {} of {}.", heads, describe(query),
                  groups, describe(key));
  }
  if (const std::optional<Tensor>& mask = options.mask) {
    const Shape scores = replaced(q, rank - 1, k[rank - 2]);
    check.require(mask->dtype() == boolean || mask->dtype() == query.dtype() ||
                      (mask->dtype() == f32 && query.dtype().bits() == 16),
                  "the mask {} must hold booleans, or the floats of {}. Cast it first.",
                  describe(*mask), describe(query));
    check.require(same_shape(check.broadcast(scores, mask->shape()), scores),
                  "the mask {} is larger than the scores.", describe(*mask));
  }
  if (options.window) check.at_least(1, "window", {*options.window});
  check.require(options.offset.dtype().is_integer(), "offset must be an integer.");
  check.require(!options.scale || std::isfinite(*options.scale), "scale must be finite.");
}

}  // namespace

template <class>
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  check_attention(query, key, value, options);
  return attention_stages::define(query, key, value, options);
}
template TENTER_EXPORTED Tensor attention<>(const Tensor&, const Tensor&, const Tensor&,
                                            const AttentionOptions&);

}  // namespace tenter::ops
