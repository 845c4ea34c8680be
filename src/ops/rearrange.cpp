// Operators that only move elements: pad, transpose, reshape, slice, embedding and concatenate.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/limits.h"
#include "ir/typing.h"
#include "ir/walk.h"
#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

// `j` mirrored about both ends of [0, last]. The redundant clamps prove the read in range.
Expr mirrored(const Expr& j, const Expr& last) {
  const Expr distance = maximum(maximum(j, -j), 0);
  return minimum(minimum(distance, 2 * last - distance), last);
}

// `shape` with its -1, if it has one, worked out so that it holds `count` elements.
Shape completed(Shape shape, const Expr& count) {
  const auto open = std::ranges::find(shape, -1, &Expr::as_int);
  if (open == shape.end()) return shape;
  *open = 1;
  // Sizes cancel only where they are not 0. The caller checks that the result is right at any size.
  const Expr others = element_count(shape);
  std::vector<Range> positive;
  for (const Var& size : ir::free_variables({others}))
    positive.push_back({size, 1, ir::kMaxExtent + 1});
  *open = simplify(count / others, positive);
  return shape;
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<int64_t>& before, const std::vector<int64_t>& after,
           const PadOptions& options) {
  const Checker check{"pad"};
  const Shape& input = x.shape();
  check.require(before.size() == input.size() && after.size() == input.size(),
                "before [{}] and after [{}] must each have a count for every dimension of {}.",
                fmt::join(before, ", "), fmt::join(after, ", "), describe(x));
  check.at_least(0, "before", before);
  check.at_least(0, "after", after);
  Shape shape;
  for (size_t d = 0; d < input.size(); ++d) {
    const int64_t border = std::max(before[d], after[d]);
    const int64_t needed = options.mode == PadMode::Constant || border == 0 ? 0
                           : options.mode == PadMode::Edge                  ? 1
                                                                            : border + 1;
    check.require(input[d].as_int().value_or(needed) >= needed,
                  "dimension {} of {} needs {} elements to fill a border of {} from.", d,
                  describe(x), needed, border);
    shape.push_back(input[d] + (before[d] + after[d]));
  }
  return compute(
      shape,
      [&](Indices at) {
        Expr inside = true;
        for (size_t d = 0; d < at.size(); ++d) {
          if (before[d] + after[d] == 0) continue;
          at[d] -= before[d];
          if (options.mode == PadMode::Constant) inside = inside && at[d] >= 0 && at[d] < input[d];
          if (options.mode == PadMode::Edge) at[d] = clamp(at[d], 0, input[d] - 1);
          if (options.mode == PadMode::Reflect) at[d] = mirrored(at[d], input[d] - 1);
        }
        return select(inside, x(at), cast(x.dtype(), options.value));
      },
      options.name);
}

Tensor transpose(const Tensor& x, const std::vector<int64_t>& order, const std::string& name) {
  const Checker check{"transpose"};
  const std::vector<size_t> sources = check.dimensions(x, order);
  check.require(sources.size() == x.shape().size(), "the order [{}] must name every axis of {}.",
                fmt::join(order, ", "), describe(x));
  Shape shape;
  for (size_t source : sources) shape.push_back(x.shape()[source]);
  return compute(
      shape,
      [&](const Indices& at) {
        Indices from = at;
        for (size_t d = 0; d < at.size(); ++d) from[sources[d]] = at[d];
        return x(from);
      },
      name);
}

Tensor reshape(const Tensor& x, Shape shape, const std::string& name) {
  const Shape& input = x.shape();
  const Checker check{"reshape", {input, shape}};
  check.require(std::ranges::count(shape, -1, &Expr::as_int) <= 1,
                "the shape [{}] has more than one -1. Give all the extents but one.",
                fmt::join(shape, ", "));
  // Leading dimensions that stay as they are take no part, so they may be any sizes.
  const auto kept = std::ranges::mismatch(input, shape, same_extent).in1 - input.begin();
  const Shape from(input.begin() + kept, input.end());
  const Shape to = completed(Shape(shape.begin() + kept, shape.end()), element_count(from));
  check.require(same_extent(element_count(from), element_count(to)),
                "the elements of {} do not fill the shape [{}].", describe(x),
                fmt::join(shape, ", "));
  std::ranges::copy(to, shape.begin() + kept);

  return compute(
      shape,
      [&](const Indices& at) {
        Expr offset = 0;
        for (auto d = static_cast<size_t>(kept); d < at.size(); ++d)
          offset = offset * shape[d] + at[d];
        Indices source(at.begin(), at.begin() + kept);
        for (auto extent = from.begin(); extent != from.end(); ++extent) {
          source.push_back(offset / element_count(Shape(extent + 1, from.end())) % *extent);
        }
        return x(source);
      },
      name);
}

template <class>
Tensor slice(const Tensor& x, int64_t axis, const Expr& begin, const Expr& end, int64_t step,
             const std::string& name) {
  const Checker check{"slice"};
  const size_t d = check.dimension(x, axis);
  check.at_least(1, "step", {step});
  Shape shape = x.shape();
  const auto position = [&](const Expr& given) {
    const Expr index = ir::as_index(given, "slice: a position");
    return index.as_int().value_or(0) < 0 ? index + shape[d] : index;
  };
  const Expr first = position(begin), last = position(end), distance = simplify(last - first);
  check.require(
      distance->is_pure(),
      "the distance from {} to {} depends on data. Give the end as an i64 begin plus a length.",
      begin, end);
  const auto may_rise = [](const Expr& a, const Expr& b) {
    return simplify(b - a).as_int().value_or(0) >= 0;
  };
  check.require(may_rise(0, first) && may_rise(first, last) && may_rise(last, shape[d]),
                "{} to {} is not a range along axis {} of {}.", begin, end, axis, describe(x));
  shape[d] = simplify(divide_up(distance, step));
  return compute(
      shape,
      [&](Indices at) {
        at[d] = first + at[d] * step;
        return x(at);
      },
      name);
}
template TENTER_EXPORTED Tensor slice<>(const Tensor&, int64_t, const Expr&, const Expr&, int64_t,
                                        const std::string&);

template <class>
Tensor embedding(const Tensor& ids, const Tensor& table, const std::string& name) {
  const Checker check{"embedding"};
  check.require(ids.dtype().is_integer() && table.shape().size() == 2,
                "{} must hold integers, and {} be a matrix.", describe(ids), describe(table));
  const size_t last = ids.shape().size();
  return compute(
      inserted(ids.shape(), last, table.shape()[1]),
      [&](const Indices& at) { return table(ids(without(at, last)), at[last]); }, name);
}
template TENTER_EXPORTED Tensor embedding<>(const Tensor&, const Tensor&, const std::string&);

Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis, const std::string& name) {
  Checker check{"concatenate"};
  for (const Tensor& part : parts) check.shapes.push_back(part.shape());
  check.require(!parts.empty(), "it needs at least one tensor.");
  const size_t d = check.dimension(parts[0], axis);
  Shape shape = parts[0].shape();
  Indices starts{0};
  for (const Tensor& part : parts) {
    check.same_type(parts[0], part);
    if (part.shape().size() == shape.size()) shape[d] = part.shape()[d];
    check.require(same_shape(part.shape(), shape), "{} and {} may differ only along axis {}.",
                  describe(parts[0]), describe(part), axis);
    starts.push_back(starts.back() + shape[d]);
  }
  shape[d] = starts.back();
  return compute(
      shape,
      [&](const Indices& at) {
        // By halves, so that a read lies under few conditions however many parts there are.
        const std::function<Expr(size_t, size_t)> among = [&](size_t first, size_t end) {
          if (const size_t middle = (first + end) / 2; middle > first)
            return select(at[d] >= starts[middle], among(middle, end), among(first, middle));
          Indices from = at;
          from[d] -= starts[first];
          // This always holds, but a sum of very many sizes is past what the compiler can prove.
          const Expr inside = from[d] >= 0 && from[d] < parts[first].shape()[d];
          return select(inside, parts[first](from), cast(parts[0].dtype(), 0));
        };
        return among(0, parts.size());
      },
      name);
}

}  // namespace tenter::ops
