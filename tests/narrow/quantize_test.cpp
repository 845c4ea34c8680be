// The quantised operators, beside plain loops.
#include <regex>

#include "ops/harness.h"

namespace tenter::ops {
namespace {

using testing::refuses;

// The number that a row of stored values has at `k`.
double code_at(const Elements& values, int64_t row, int64_t k, const QuantizeOptions& format) {
  if (format.bits == 8) return values({row, k});
  const int64_t half = format.block / 2, place = k % format.block;
  const bool is_adjacent = format.order == NibbleOrder::Adjacent;
  const auto byte =
      static_cast<int>(values({row, is_adjacent ? k / 2 : k / format.block * half + place % half}));
  return ((is_adjacent ? k % 2 == 1 : place >= half) ? byte / 16 : byte % 16) - 8;
}

const std::vector<QuantizeOptions> kFormats{
    {},
    {.bits = 4, .scale_dtype = f16},
    {.bits = 4, .order = NibbleOrder::Halves},
    {.bits = 4, .block = 6, .order = NibbleOrder::Halves, .scale_dtype = bf16}};

TEST_CASE("quantize rounds each value to a step of its block's scale") {
  const QuantizeOptions format = GENERATE(from_range(kFormats));
  const Array x = random_array({3, 96});
  std::fill_n(x.values<float>().begin() + 96, 32, 0.0F);
  const Elements given(x);
  const Elements scales(
      run([&](const Tensors& in) { return quantize(in[0], format).scales; }, {x}));
  const Elements values(
      run([&](const Tensors& in) { return quantize(in[0], format).values; }, {x}));
  const double largest = format.bits == 8 ? 127 : 7;
  for (int64_t row = 0; row < 3; ++row) {
    for (int64_t k = 0; k < 96; ++k) {
      double reach = 0;
      for (int64_t t = 0; t < format.block; ++t)
        reach = std::max(reach, std::abs(given({row, k - k % format.block + t})));
      const double scale = scales({row, k / format.block});
      REQUIRE(std::abs(scale * largest - reach) <= reach / 256);
      REQUIRE(std::abs(code_at(values, row, k, format) * scale - given({row, k})) <=
              scale * 0.5001);
    }
  }
}

TEST_CASE("quantized_linear and dequantize unpack every format") {
  const QuantizeOptions format = GENERATE(from_range(kFormats));
  const int64_t rows = GENERATE(1, 7), columns = 37, depth = 96;
  const Array codes = format.bits == 8 ? testing::random_between({columns, depth}, i8, -128, 128)
                                       : testing::random_between({columns, depth / 2}, u8, 0, 256);
  const Array steps = random_array({columns, depth / format.block}, format.scale_dtype);
  const Array data = random_array({rows, depth}), offsets = random_array({columns});
  const Elements x(data), bias(offsets), values(codes), scales(steps);
  const auto weight = [&](const Dims& at) {
    return code_at(values, at[0], at[1], format) * scales({at[0], at[1] / format.block});
  };
  const auto layer = [&](const Elements& in) {
    return [&](const Dims& at) {
      return bias({at[1]}) + total_over({depth}, [&](const Dims& k) {
               return in({at[0], k[0]}) * weight({at[1], k[0]});
             });
    };
  };
  const auto given = [&](const Tensors& in) {
    return Quantized{in[0], in[1], format.block, format.order};
  };
  if (rows == 1) {
    expect(run([&](const Tensors& in) { return dequantize(given(in)); }, {codes, steps}),
           {columns, depth}, weight);
  }
  expect(run([&](const Tensors& in) { return quantized_linear(in[2], given(in), in[3]); },
             {codes, steps, data, offsets}),
         {rows, columns}, layer(x), 1e-3);

  const Quantized held = given({constant(codes, "codes"), constant(steps, "steps")});
  const QuantizeOptions bytes{.block = format.block};
  const Elements rounded(
      run([&](const Tensors& in) { return dequantize(quantize(in[0], bytes)); }, {data}));
  expect(
      run([&](const Tensors& in) { return quantized_linear(quantize(in[0], bytes), held, in[1]); },
          {data, offsets}),
      {rows, columns}, layer(rounded), 1e-3);
}

TEST_CASE("the manual's quantised layer") {
  const Array weights = random_array({48, 64}), input = random_array({3, 64});
  const Tensor x = placeholder({3, 64}, f32, "x");
  const ops::Quantized w = ops::quantize(constant(weights, "w"), {.bits = 4});
  const Tensor y = ops::quantized_linear(ops::quantize(x), w);
  const Kernel layer = auto_build({x}, {y});
  testing::expect_close(results_of(layer, {input})[0], evaluate({y}, {{x, input}})[0], 1e-4);
}

TEST_CASE("large narrow weights are not held in a wider type") {
  const Tensor x = placeholder({256, 4096}, f32, "x"), bytes = placeholder({64, 4096}, i8, "x");
  const Quantized weight{constant(Array({4096, 2048}, u8), "w"),
                         constant(Array({4096, 128}, f16), "w")};
  const Tensor integers = matmul(bytes, constant(Array({4096, 8192}, i8), "w"), {.dtype = i32});
  for (const auto& [input, y] : {std::pair(x, quantized_linear(x, weight)), {bytes, integers}}) {
    const Schedule schedule = auto_schedule({y}, Target::cpu("x86-64-v3", "x86_64-linux-gnu"));
    CHECK(!std::regex_search(to_string(lower(schedule, {input, y})),
                             std::regex("keep \\S+ (f32|i16)")));
  }
}

TEST_CASE("4-bit weights are unpacked in lanes, and are held as 4 bits") {
  const NibbleOrder order = GENERATE(NibbleOrder::Adjacent, NibbleOrder::Halves);
  const Array bytes = random_array({512, 512}, u8), steps = random_array({512, 32}, f16);
  const Tensor x = placeholder({1, 1024}, f32, "x");
  const Quantized weight{constant(bytes, "values"), constant(steps, "scales"), 32, order};
  const Tensor exact = quantized_linear(x, weight);
  const Tensor faster = quantized_linear(quantize(x), weight);

  const Target zen = Target::cpu("znver4", "x86_64-linux-gnu");
  for (const auto& [y, instruction] : {std::pair(exact, "vperm"), {faster, "vpdpbusd"}}) {
    const Schedule schedule = auto_schedule({y}, zen);
    INFO(schedule.to_cpp());
    CHECK(to_string(schedule).find("values.global") != std::string::npos);
    const std::string assembly = build(schedule, {x, y}, zen).source(Code::Assembly);
    CHECK(assembly.find(instruction) != std::string::npos);
    CHECK(assembly.find("vpinsrb") == std::string::npos);
  }
}

TEST_CASE("the quantised operators name what is wrong") {
  const Tensor x = input({2, 64}), values = input({5, 32}, u8), scales = input({5, 2});
  const auto refused = [](const auto& action, std::string_view words) {
    refuses<DefinitionError>(action, {words});
  };
  refused([&] { quantize(input({2, 64}, i8)); }, "floats");
  refused([&] { quantize(input({})); }, "quantize");
  refused([&] { quantize(x, {.bits = 3}); }, "8 or 4");
  refused([&] { quantize(x, {.block = 0}); }, "block");
  refused([&] { quantize(x, {.block = 48}); }, "no whole blocks of 48");
  refused([&] { quantize(x, {.bits = 4, .block = 1}); }, "share a byte");
  refused([&] { quantize(x, {.scale_dtype = i8}); }, "must be floats");
  refused([&] { dequantize({x, scales}); }, "must hold i8");
  refused([&] { dequantize({values, scales, 16}); }, "one scale for each block of 16");
  refused([&] { quantized_linear(input({2, 32}), {values, scales}); }, "the same K");
  refused([&] { quantized_linear(x, {values, scales}, x); }, "quantized_linear");
  refused([&] { quantized_linear(quantize(x, {.bits = 4}), {values, scales}); }, "8 bits");
  refused([&] { quantized_linear(quantize(x, {.block = 16}), {values, scales}); }, "blocks of 32");
}

}  // namespace
}  // namespace tenter::ops
