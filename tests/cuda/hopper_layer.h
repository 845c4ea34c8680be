// A dense layer, and its schedule with the steps for Hopper.
#pragma once

#include <functional>
#include <vector>

#include "tenter/tenter.h"

namespace tenter::testing {

/// A block has `groups` warpgroups, each with `rows` x `columns` sums.
struct GroupTiling {
  int64_t groups = 1, rows = 64, columns = 32, terms = 32, depth = 2, blocks = 2;
};

/// gelu(a x b + bias), where either operand may be stored transposed.
struct GeluLayer {
  Expr m, n, depth;
  DType dtype = f16;
  bool flips_a = false, flips_b = false;
  Tensor a = placeholder(flips_a ? Shape{depth, m} : Shape{m, depth}, dtype, "A");
  Tensor b = placeholder(flips_b ? Shape{n, depth} : Shape{depth, n}, dtype, "B");
  Tensor bias = placeholder({n}, f32, "bias");
  Axis k = reduce_axis(depth, "k");
  Tensor product = compute(
      {m, n},
      [&](Var i, Var j) {
        return sum(cast(f32, flips_a ? a(k, i) : a(i, k)) * cast(f32, flips_b ? b(j, k) : b(k, j)),
                   k);
      },
      "product");
  Tensor biased = compute({m, n}, [&](Var i, Var j) { return product(i, j) + bias(j); }, "biased");
  Tensor out = ops::gelu(biased);

  /// The product on warpgroups, with `fetch` left to fill the tile of each operand.
  Schedule schedule(const GroupTiling& t, const std::function<void(Stage)>& fetch) const {
    Schedule s(out);
    s[biased].compute_inline();
    const auto [bi, group, i] = s[out].split(s[out].axes()[0], t.groups, t.rows);
    const auto [bj, j] = s[out].split(s[out].axes()[1], t.columns);
    s[out].reorder({bi, bj, group, i, j}).bind(bi, Gpu::BlockY).bind(bj, Gpu::BlockX);
    s[out].bind(group, Gpu::ThreadY).persist(2, t.blocks);
    const auto [row, column] = s[product].axes<2>();
    const auto [step, term] = s[product].split(k, t.terms);
    s[product].compute_at(s[out], group).reorder({step, row, column, term});
    s[product].tensorize_warpgroup(row, column, term);
    for (const Tensor& input : {a, b})
      fetch(s[s.cache_read(input, Scope::Shared, {product})].compute_at(s[product], step));
    return s;
  }

  /// The same, with both operands from the loader.
  Schedule schedule(const GroupTiling& t = {}) const {
    return schedule(t, [&](Stage tile) { tile.pipeline_bulk(t.depth); });
  }

  /// What a kernel takes.
  std::vector<Tensor> arguments() const { return {a, b, bias, out}; }
};

}  // namespace tenter::testing
