#include "fuzz/narrow.h"

#include "target/matrix_unit.h"
#include "tenter/half.h"
#include "tenter/ops.h"
#include "tenter/reduce.h"

namespace tenter::fuzz {
namespace {

// Integers are often at an end of their range. Floats are so small that no sum is rounded.
Array narrow_values(const std::vector<int64_t>& shape, DType dtype, std::mt19937& engine) {
  const Array array(shape, dtype);
  const auto fill = [&]<class T>(T) {
    const uint32_t mix = engine() % 4;  // any, both ends, the lowest or the highest
    for (T& x : array.values<T>()) {
      if constexpr (std::is_integral_v<T>) {
        const uint32_t kind = mix == 0 ? engine() % 4 : mix == 1 ? engine() % 2 : mix - 2;
        using Limits = std::numeric_limits<T>;
        x = kind == 0 ? Limits::min() : kind == 1 ? Limits::max() : static_cast<T>(engine());
      } else {
        x = T(static_cast<float>(engine() % 7) - 3);
      }
    }
  };
  const auto one_of = [&](auto... zeros) {
    ((dtype == dtype_of<decltype(zeros)>() ? fill(zeros) : void()), ...);
  };
  one_of(int8_t{}, uint8_t{}, int16_t{}, Half{}, BFloat16{});
  return array;
}

// A copy of an operand, perhaps widened, in which groups of terms may lie side by side.
void copy_operand(Schedule& s, const Tensor& operand, const Tensor& sums, bool has_terms_last,
                  const std::vector<Axis>& places, Choices& choose) {
  const bool widens = operand.dtype().bits() == 8 && choose.one_in(4);
  Stage copy =
      s[widens ? s.widen(operand, i16, {sums}) : s.cache_read(operand, Scope::Global, {sums})];
  if (choose.one_in(2)) copy.compute_at(s[sums], choose.pick(places));
  if (choose.one_in(4)) return;
  const std::vector<Axis> axes = copy.axes();
  const int64_t group = choose.pick({4, 2, 8, 32, 64}), panel = choose.pick({16, 32, 8, 4, 3});
  const auto [steps, lines, terms] =
      copy.split(axes[has_terms_last ? 2 : 1], choose.pick<int64_t>({1, 64 / group}), group);
  const auto [panels, sides] = copy.split(axes[has_terms_last ? 1 : 2], panel);
  copy.store_as({axes[0], panels, steps, lines, sides, terms});
  if (choose.one_in(8)) copy.pad_rows(4);
  if (choose.one_in(2)) copy.vectorize(terms);
}

// Inputs of a program for an automatic schedule.
struct Inputs {
  Program& program;
  std::mt19937& engine;

  Tensor operator()(const char* name, const std::vector<int64_t>& shape, DType dtype,
                    bool is_constant = false) const {
    const Array array = narrow_values(shape, dtype, engine);
    if (is_constant) return program.constants.emplace_back(constant(array, name));
    return program.inputs
        .emplace_back(placeholder(Shape(shape.begin(), shape.end()), dtype, name), array)
        .first;
  }
};

Tensor convolution(const Inputs& input, std::array<DType, 2> types, Choices& choose) {
  const int64_t groups = choose.pick({1, 1, 2}), channels = choose.pick({8, 3, 17, 64, 35});
  const int64_t filters = channels > 8 ? choose.pick({16, 5}) : choose.pick({16, 5, 33});
  const int64_t height = choose.pick({2, 1, 3}), width = choose.pick({7, 14, 19});
  const int64_t down = choose.pick({1, 1, 3}), across = choose.pick({3, 1, 2});
  const bool is_last = choose.one_in(2), is_constant = choose.one_in(2);
  const Tensor x = input("X",
                         is_last ? std::vector<int64_t>{1, height, width, groups * channels}
                                 : std::vector<int64_t>{1, groups * channels, height, width},
                         types[0]);
  const Tensor w = input("W", {groups * filters, channels, down, across}, types[1], is_constant);
  return ops::conv2d(x, w,
                     {.layout = is_last ? "NHWC" : "NCHW",
                      .stride = choose.pick({1, 1, 2}),
                      .padding = {down / 2, across / 2},
                      .groups = groups,
                      .name = "out",
                      .dtype = types[0].is_float() ? f32 : i32});
}

// Its scales are small whole numbers too, and its sums stay under 2^24.
Tensor quantised_layer(const Inputs& input, Choices& choose) {
  const int64_t rows = choose.pick({1, 2, 7}), columns = choose.pick({16, 5, 37, 64});
  const int64_t block = choose.pick({32, 32, 6, 16}), depth = block * choose.pick({1, 2, 3});
  const bool has_nibbles = !choose.one_in(3), is_constant = choose.one_in(2);
  const Tensor values =
      input("Q", {columns, depth / (has_nibbles ? 2 : 1)}, has_nibbles ? u8 : i8, is_constant);
  const Tensor scales = input("S", {columns, depth / block}, f16, is_constant);
  const ops::Quantized weight{values, scales, block,
                              choose.pick({ops::NibbleOrder::Adjacent, ops::NibbleOrder::Halves})};
  if (choose.one_in(2))
    return ops::quantized_linear(input("X", {rows, depth}, f16), weight, {}, "out");
  const Tensor x = input("X", {rows, depth}, i8);
  return ops::quantized_linear({x, input("T", {rows, depth / block}, f16), block}, weight, {},
                               "out");
}

}  // namespace

Target narrow_target(uint64_t number) {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all;
    for (const char* name : {"sapphirerapids", "x86-64-v3", "alderlake", "znver4", "sapphirerapids",
                             "x86-64-v4", "x86-64-v2"})
      all.push_back(Target::cpu(name, "x86_64-linux-gnu"));
    for (const char* name : {"neoverse-n1", "neoverse-v1"})
      all.push_back(Target::cpu(name, "aarch64-linux-gnu"));
    return all;
  }();
  return targets[number % targets.size()];
}

Program make_narrow_product(const Genes& genes, const Target& target, bool automatic) {
  Choices choose(genes);
  Program program;
  std::mt19937 engine(choose.below(1000));
  std::vector<std::array<DType, 2>> mixes{{u8, i8},  {i8, i8},     {i8, u8},
                                          {u8, u8},  {bf16, bf16}, {bf16, bf16},
                                          {i16, i8}, {i16, i16},   {f16, f16}};
  const auto sum_type = [](DType operand) { return operand.is_float() ? f32 : i32; };
  std::erase_if(mixes, [&](const std::array<DType, 2>& mix) {
    return !automatic && target::cpu_units(mix, sum_type(mix[0]), target.operator->()).empty();
  });
  const std::array<DType, 2> types = choose.pick(mixes);
  const DType wide = sum_type(types[0]);

  if (automatic && choose.one_in(2)) {
    const Inputs inputs{program, engine};
    program.outputs = {choose.one_in(3) ? quantised_layer(inputs, choose)
                                        : convolution(inputs, types, choose)};
    return program;
  }

  using Extent = std::pair<Expr, int64_t>;
  const auto extent = [&](const char* name, std::initializer_list<int64_t> options) -> Extent {
    const int64_t value = choose.pick(options);
    if (!choose.one_in(5)) return {value, value};
    return program.sizes.emplace_back(size(name), value);
  };
  const Extent m = extent("m", {2, 1, 3, 5, 7, 16, 17, 33});
  const Extent n =
      m.second > 7 ? extent("n", {4, 1, 7, 16, 19}) : extent("n", {8, 1, 3, 16, 33, 37});
  const Extent depth = m.second * n.second > 100 ? extent("depth", {8, 1, 3, 13, 32, 64, 67})
                                                 : extent("depth", {4, 0, 1, 7, 64, 35, 130, 128});
  const int64_t batch = 1 + choose.one_in(6), window = 1 + choose.one_in(6);
  const auto input = [&](const char* name, DType dtype, int64_t count, const Extent& x,
                         const Extent& y) {
    const Array array = narrow_values({count, x.second, y.second}, dtype, engine);
    return program.inputs.emplace_back(placeholder({count, x.first, y.first}, dtype, name), array)
        .first;
  };
  // A name says whether the terms run along the last dimension.
  const bool turns_a = choose.one_in(4), turns_b = choose.one_in(2);
  const Extent rows{m.first + window - 1, m.second + window - 1};
  const Tensor a = turns_a ? input("A", types[0], batch, depth, rows)
                           : input("Ak", types[0], batch, rows, depth);
  const Tensor b =
      turns_b ? input("Bk", types[1], window, n, depth) : input("B", types[1], window, depth, n);

  const int64_t first = depth.second > 3 && choose.one_in(8) ? 3 : 0;
  const Axis r = reduce_axis(window, "r"), k = reduce_axis(first, depth.first, "k");
  const bool has_init = choose.one_in(4), swaps = choose.one_in(2);
  const Shape shape = {batch, m.first, n.first};
  const Tensor product = compute(
      shape,
      [&](Var h, Var i, Var j) {
        const Expr left = cast(wide, turns_a ? a(h, k, i + r) : a(h, i + r, k));
        const Expr right = cast(wide, turns_b ? b(r, j, k) : b(r, k, j));
        const std::optional<Expr> init = has_init ? std::optional(cast(wide, i - j)) : std::nullopt;
        return sum(swaps ? right * left : left * right, {r, k}, {.init = init});
      },
      "product");
  const auto requantised = [&](Var h, Var i, Var j) {
    return cast(i16, clamp(product(h, i, j) / 4 + cast(wide, j), -30000, 30000));
  };
  program.outputs = {choose.one_in(2) ? product : compute(shape, requantised, "out")};
  return program;
}

void schedule_narrow_product(Schedule& s, const Genes& genes, const Target& target) {
  Choices choose(genes);
  const Tensor out = s.tensors().back();
  const Tensor product = out.name() == "product" ? out : out.inputs()[0];
  const bool merges = out != product && !choose.one_in(3);
  if (merges) s[out].inline_reduction(product);
  const Tensor sums = merges ? out : product;
  Stage stage = s[sums];

  const bool for_tiles =
      target::has_feature(target::machine_of(target), "amx-tile") && !choose.one_in(6);
  const int64_t height = for_tiles ? choose.pick({16, 32, 16, 12, 20}) : choose.pick({2, 1, 3, 4});
  const int64_t width = for_tiles ? choose.pick({16, 32, 16, 24}) : choose.pick({8, 16, 4, 5, 1});
  const int64_t terms = for_tiles ? choose.pick({64, 32, 64, 48}) : choose.pick({4, 2, 8, 3});
  const bool turns = choose.one_in(4);
  const auto [h, i, j] = stage.axes<3>();
  const auto [r, k] = stage.reduce_axes<2>();
  const auto [down, across, row, column] = stage.tile(turns ? j : i, turns ? i : j, height, width);
  const auto [block, step, term] = stage.split(k, choose.pick({2, 1, 3}), terms);
  const bool has_blocks = choose.one_in(3);
  stage.reorder(has_blocks ? std::vector{h, down, block, across, r, step, row, column, term}
                           : std::vector{h, down, across, r, block, step, row, column, term});
  stage.tensorize(row, column, term);
  if (choose.one_in(6)) stage.parallel(down);
  if (choose.one_in(8)) stage.unroll(step);
  for (const Tensor& operand : product.inputs()) {
    if (choose.one_in(3)) continue;
    copy_operand(s, operand, sums, operand.name().ends_with('k'), {h, down, across, block}, choose);
  }
}

}  // namespace tenter::fuzz
