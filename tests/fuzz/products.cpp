// Random products of narrow types, and schedules that put them on the matrix units.
#include "fuzz/products.h"

#include <algorithm>

#include "tenter/half.h"
#include "tenter/reduce.h"

namespace tenter::fuzz {
namespace {

template <class T>
Array small_whole_numbers(const std::vector<int64_t>& shape, std::mt19937& engine) {
  const Array array(shape, dtype_of<T>());
  for (T& x : array.values<T>()) x = T(static_cast<float>(engine() % 7) - 3);
  return array;
}

Array operand_values(const std::vector<int64_t>& shape, DType dtype, std::mt19937& engine) {
  if (dtype == f16) return small_whole_numbers<Half>(shape, engine);
  if (dtype == bf16) return small_whole_numbers<BFloat16>(shape, engine);
  const Array array(shape, dtype);
  std::generate_n(static_cast<uint8_t*>(array.data()), array.size(), std::ref(engine));
  return array;
}

// Splits the last two of a stage's three axes among warps, and returns the parts.
std::array<Axis, 6> tile_by_warps(Stage stage, Choices& choose) {
  const int64_t down = choose.pick({1, 2}), rows = choose.pick({16, 32, 16, 48});
  const int64_t across = choose.pick({1, 2}), columns = choose.pick({16, 32, 8, 24});
  const auto [bi, wi, i] = stage.split(stage.axes()[1], down, rows);
  const auto [bj, wj, j] = stage.split(stage.axes()[2], across, columns);
  stage.reorder({bi, bj, wi, wj, i, j}).bind(wj, Gpu::ThreadY);
  stage.bind(wi, choose.one_in(6) ? Gpu::Virtual : Gpu::ThreadZ);
  return {bi, bj, wi, wj, i, j};
}

void fetch_operand(Stage tile, Choices& choose) {
  if (choose.one_in(6)) tile.pad_rows(choose.pick({8, 3}));
  const int64_t warps = choose.pick({2, 1, 3}), threads = choose.pick({32, 16});
  const int64_t lanes = choose.pick({8, 8, 2, 1});
  const auto [turn, y, x, lane] = tile.split(tile.fuse(tile.loops()), warps, threads, lanes);
  tile.bind(y, Gpu::ThreadY).bind(x, Gpu::ThreadX).vectorize(lane);
  if (!choose.one_in(3)) tile.pipeline(choose.pick({2, 3, 4}));
}

// The loader, or else `threads` along ThreadX, fetch a tile; perhaps from a copy with padded rows.
void fetch_for_hopper(Schedule& s, Tensor operand, const Tensor& product, const Axis& at,
                      int64_t threads, Choices& choose) {
  const int64_t spare = operand.shape().back().as_int().value_or(0) % 16;
  if (spare != 0 && choose.one_in(3)) {
    operand = s.cache_read(operand, Scope::Global, {product});
    Stage copy = s[operand].pad_rows(16 - spare);
    const auto [block, thread] = copy.split(copy.fuse(copy.loops()), 64);
    copy.bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
  }
  Stage tile = s[s.cache_read(operand, Scope::Shared, {product})].compute_at(s[product], at);
  if (choose.one_in(8)) tile.store_as({tile.axes()[0], tile.axes()[2], tile.axes()[1]});
  if (choose.one_in(10)) tile.pad_rows(choose.pick({8, 3}));
  if (!choose.one_in(6)) return void(tile.pipeline_bulk(choose.pick({2, 3, 4})));
  const auto [turn, x, lane] =
      tile.split(tile.fuse(tile.loops()), threads, choose.pick({8, 8, 2, 1}));
  tile.bind(x, Gpu::ThreadX).vectorize(lane);
  if (!choose.one_in(3)) tile.pipeline(choose.pick({2, 3}));
}

}  // namespace

Program make_product(const Genes& genes, bool for_hopper) {
  Choices choose(genes);
  Program program;
  std::mt19937 engine(choose.below(1000));
  DType dtype = choose.pick({f16, bf16});
  if (for_hopper && choose.one_in(10)) dtype = choose.pick({i8, u8});
  const DType wide = dtype.is_float() ? f32 : i32;
  const auto count = [&] { return for_hopper ? 1 + choose.one_in(8) : choose.pick({1, 1, 2}); };
  const int64_t batch = count(), window = count();
  using Extent = std::pair<Expr, int64_t>;
  const auto extent = [&](const char* name, std::initializer_list<int64_t> options) -> Extent {
    const int64_t value = choose.pick(options);
    if (!choose.one_in(for_hopper ? 8 : 4)) return {value, value};
    return program.sizes.emplace_back(size(name), value);
  };
  const Extent m =
      for_hopper ? extent("m", {8, 72, 3, 16, 1, 67, 8, 2}) : extent("m", {16, 5, 33, 40});
  const Extent n =
      for_hopper ? extent("n", {8, 16, 24, 8, 8, 1, 19, 40}) : extent("n", {16, 3, 24, 37});
  const Extent depth = for_hopper ? extent("depth", {16, 8, 40, 8, 72, 1, 35, 24})
                                  : extent("depth", {16, 7, 48, 67});
  const auto input = [&](const char* name, const Extent& x, const Extent& y) {
    const std::vector<int64_t> shape = {batch + window - 1, x.second, y.second};
    const Array array = operand_values(shape, dtype, engine);
    return program.inputs
        .emplace_back(placeholder({shape[0], x.first, y.first}, dtype, name), array)
        .first;
  };
  const bool flips_a = choose.one_in(2), flips_b = choose.one_in(2);
  const Tensor a = flips_a ? input("A", depth, m) : input("A", m, depth);
  const Tensor b = flips_b ? input("B", n, depth) : input("B", depth, n);

  const int64_t first = choose.pick({0, 0, 0, depth.second == 1 ? 0 : 3});
  const Axis r = reduce_axis(window, "r"), k = reduce_axis(first, depth.first, "k");
  const bool has_init = choose.one_in(3);
  const Shape shape = {batch, m.first, n.first};
  const Tensor product = compute(
      shape,
      [&](Var h, Var i, Var j) {
        const Expr left = flips_a ? a(h + r, k, i) : a(h + r, i, k),
                   right = flips_b ? b(r, j, k) : b(r, k, j);
        const std::optional<Expr> init = has_init ? std::optional(cast(wide, i - j)) : std::nullopt;
        return sum(cast(wide, left) * cast(wide, right), {r, k}, {.init = init});
      },
      "product");
  const DType result = choose.pick({f32, i16});
  const auto epilogue = [&](Var h, Var i, Var j) {
    return cast(result, maximum(product(h, i, j), cast(wide, j - 9)));
  };
  program.outputs = {choose.one_in(3) ? product : compute(shape, epilogue, "out")};
  return program;
}

void schedule_product(Schedule& s, const Genes& genes) {
  Choices choose(genes);
  const Tensor out = s.tensors().back();
  const Tensor product = out.name() == "product" ? out : out.inputs()[0];
  const auto [bi, bj, wi, wj, i, j] = tile_by_warps(s[out], choose);
  s[out].bind(s[out].axes()[0], Gpu::BlockZ).bind(bi, Gpu::BlockY);
  if (!choose.one_in(4)) s[out].bind(bj, Gpu::BlockX);

  Stage sums = s[product];
  if (product != out)
    sums.set_scope(choose.pick({Scope::Local, Scope::Local, Scope::Shared})).compute_at(s[out], wj);
  Axis row = product == out ? i : sums.axes()[1];
  const Axis column = product == out ? j : sums.axes()[2];
  const auto [r, k] = sums.reduce_axes<2>();
  const auto [step, part, term] = sums.split(k, choose.pick({1, 1, 2}), 16);
  sums.reorder({r, step, part, row, column, term});
  if (choose.one_in(5)) row = sums.split(row, 16)[1];
  const bool is_flipped = choose.one_in(4);
  if (is_flipped) sums.reorder({column, row});
  sums.tensorize(is_flipped ? column : row, is_flipped ? row : column, term);
  for (const Tensor& operand : product.inputs()) {
    Stage tile = s[s.cache_read(operand, Scope::Shared, {product})];
    fetch_operand(tile.compute_at(sums, choose.one_in(4) ? part : step), choose);
  }
}

void schedule_for_hopper(Schedule& s, const Genes& genes) {
  Choices choose(genes);
  const Tensor out = s.tensors().back();
  const Tensor product = out.name() == "product" ? out : out.inputs()[0];
  const bool on_warpgroup = !choose.one_in(8) && product.dtype() == f32;
  const bool is_flipped = choose.one_in(5);
  std::array<int64_t, 2> groups = {choose.pick({1, 1, 1, 2}), 1};
  if (groups[0] == 1) groups[1] = 1 + choose.one_in(6);
  std::array<int64_t, 2> sides = {on_warpgroup ? 64 : 16,
                                  choose.pick({16, 16, 16, 16, 32, 32, 64, 48})};
  if (sides[1] == 16 && choose.one_in(5)) sides[0] *= 2;
  if (is_flipped) std::swap(sides[0], sides[1]);

  Stage root = s[out];
  const auto [bi, wi, i] = root.split(root.axes()[1], groups[0], sides[0]);
  const auto [bj, wj, j] = root.split(root.axes()[2], groups[1], sides[1]);
  root.reorder({bi, bj, wi, wj, i, j}).bind(wj, Gpu::ThreadY).bind(bi, Gpu::BlockY);
  root.bind(wi, choose.one_in(8) ? Gpu::Virtual : Gpu::ThreadZ);
  if (!choose.one_in(4)) root.bind(root.axes()[0], Gpu::BlockZ);
  if (!choose.one_in(5)) root.bind(bj, Gpu::BlockX);
  if (!on_warpgroup || !choose.one_in(3)) {
    const int64_t band = choose.pick({1, 2, 8});
    root.persist(band, choose.pick({1, 2, 3, 0}));
  }

  Stage sums = s[product];
  if (product != out)
    sums.set_scope(choose.one_in(5) ? Scope::Shared : Scope::Local).compute_at(root, wj);
  Axis row = product == out ? i : sums.axes()[1], column = product == out ? j : sums.axes()[2];
  const auto [r, k] = sums.reduce_axes<2>();
  const int64_t parts = 1 + choose.one_in(5), terms = choose.pick({16, 16, 16, 32, 64, 48});
  const auto [step, part, term] = sums.split(k, parts, terms);
  if (is_flipped) std::swap(row, column);
  sums.reorder({r, step, part, row, column, term});
  if (choose.one_in(6)) sums.unroll(part);
  on_warpgroup ? sums.tensorize_warpgroup(row, column, term) : sums.tensorize(row, column, term);
  for (const Tensor& operand : product.inputs()) {
    const Axis at = choose.one_in(3) ? part : step;
    fetch_for_hopper(s, operand, product, at, on_warpgroup ? 128 : 32, choose);
  }
}

}  // namespace tenter::fuzz
