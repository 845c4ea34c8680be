// Resizing and cropping against plain loops, in every layout and at symbolic sizes.
#include <algorithm>
#include <cmath>

#include "ops/harness.h"

namespace tenter::ops {
namespace {

// How much of input pixel `j` of `n` goes into output pixel `i` of `m`.
double share_of(int64_t j, int64_t n, int64_t i, int64_t m, const ResizeOptions& options) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  double s = ratio((2 * i + 1) * n - m, 2 * m);
  if (options.coordinates == Coordinates::PytorchHalfPixel && m == 1) s = 0;
  if (options.coordinates == Coordinates::AlignCorners) s = m == 1 ? 0 : ratio(i * (n - 1), m - 1);
  if (options.coordinates == Coordinates::Asymmetric) s = ratio(i * n, m);
  const Values nearest{std::ceil(s - 0.5), std::floor(s + 0.5), std::floor(s), std::ceil(s)};
  const auto weight = [&](double tap) -> double {
    const double t = std::abs(s - tap), a = options.cubic_a;
    if (options.method == Interpolation::Nearest)
      return tap == nearest[static_cast<size_t>(options.rounding)];
    if (options.method == Interpolation::Linear) return std::max(1 - t, 0.0);
    if (t <= 1) return (a + 2) * t * t * t - (a + 3) * t * t + 1;
    return t <= 2 ? a * t * t * t - 5 * a * t * t + 8 * a * t - 4 * a : 0;
  };
  double own = 0, all = 0;
  for (int64_t tap = -3; tap < n + 3; ++tap) {
    if (options.exclude_outside && (tap < 0 || tap >= n)) continue;
    all += weight(static_cast<double>(tap));
    if (std::clamp<int64_t>(tap, 0, n - 1) == j) own += weight(static_cast<double>(tap));
  }
  return own / all;
}

void expect_resized(const Array& got, const Array& image, int64_t height, int64_t width,
                    const ResizeOptions& options) {
  const Elements x(image);
  expect(got, {x.dims[0], x.dims[1], height, width}, [&](const Dims& at) {
    return total_over({x.dims[2], x.dims[3]}, [&](const Dims& from) {
      return x({at[0], at[1], from[0], from[1]}) *
             share_of(from[0], x.dims[2], at[2], height, options) *
             share_of(from[1], x.dims[3], at[3], width, options);
    });
  });
}

Array resized(const Array& image, int64_t height, int64_t width, const ResizeOptions& options) {
  return run([&](const Tensors& in) { return resize(in[0], height, width, options); }, {image});
}

}  // namespace

TEST_CASE("resize follows each method and coordinate rule") {
  const Array image = random_array({1, 2, 5, 6});
  for (int mode = 0; mode < 4; ++mode) {
    for (int method = 0; method < 3; ++method) {
      CAPTURE(mode, method);
      const ResizeOptions options{.method = static_cast<Interpolation>(method),
                                  .coordinates = static_cast<Coordinates>(mode),
                                  .rounding = static_cast<Rounding>(mode),
                                  .cubic_a = -0.5,
                                  .exclude_outside = method == 2 && mode % 2 == 0};
      const int64_t height = (mode + method) % 2 == 0 ? 1 : 10, width = method == 1 ? 4 : 11;
      expect_resized(resized(image, height, width, options), image, height, width, options);
    }
  }
}

TEST_CASE("resize picks source pixels exactly") {
  ResizeOptions options{.method = Interpolation::Nearest,
                        .coordinates = Coordinates::Asymmetric,
                        .rounding = Rounding::PreferCeil};
  expect_close(resized(counting({1, 1, 1, 8}), 1, 16, options),
               Values{0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 7}, 0);
  options.rounding = Rounding::Floor;
  CHECK(Elements(resized(counting({1, 1, 1, 26}), 1, 64, options))({0, 0, 0, 32}) == 13);

  ResizeOptions corners{.coordinates = Coordinates::AlignCorners};
  expect(resized(counting({1, 1, 5, 1}), 8, 1, corners), {1, 1, 8, 1},
         [](const Dims& at) { return 4.0 * static_cast<double>(at[2]) / 7; });
  expect_close(resized(from_doubles({200, 100}, {1, 1, 1, 2}, u8), 1, 3, corners),
               from_doubles({200, 150, 100}, {1, 1, 1, 3}, u8));
  corners.method = Interpolation::Cubic;
  expect_resized(resized(counting({1, 1, 5, 1}), 8, 1, corners), counting({1, 1, 5, 1}), 8, 1,
                 corners);
  expect_close(resized(counting({1, 1, 4, 4}, 3), 1, 1, corners), Values{3}, 0);
}

TEST_CASE("resize rounds and saturates integer results") {
  const Array edge = from_doubles({0, 0, 255, 255}, {1, 1, 1, 4}, u8);
  const ResizeOptions options{.method = Interpolation::Cubic, .dtype = f32};
  const Array real = resized(edge, 1, 9, options);
  expect_resized(real, edge, 1, 9, options);
  const Elements exact(real);
  REQUIRE(std::ranges::max(exact.values) > 256);
  expect(
      resized(edge, 1, 9, {.method = Interpolation::Cubic}), exact.dims,
      [&](const Dims& at) { return std::clamp(std::nearbyint(exact(at)), 0.0, 255.0); }, 0);
  expect_close(resized(from_doubles({-7, 9, 300}, {1, 1, 1, 3}, i32), 1, 3,
                       {.method = Interpolation::Nearest, .dtype = u8}),
               Values{0, 9, 255}, 0);
}

TEST_CASE("layouts store the axes as their names say") {
  const Array image = random_array({4, 6, 3, 5});
  const Elements x(image);
  const auto stored = [&](const std::string& layout) {
    return run([&](const Tensors& in) { return convert_layout(in[0], "NCHW", layout); }, {image});
  };
  expect(
      stored("NHWC"), {4, 3, 5, 6}, [&](const Dims& at) { return x({at[0], at[3], at[1], at[2]}); },
      0);
  expect(
      stored("NCHW2n3c"), {2, 2, 3, 5, 2, 3},
      [&](const Dims& at) { return x({at[0] * 2 + at[4], at[1] * 3 + at[5], at[2], at[3]}); }, 0);
  for (const std::string layout : {"NHWC", "NCHW2c", "NCHW2n3c"}) {
    const ResizeOptions options{.layout = layout, .method = Interpolation::Cubic};
    expect_resized(
        through(layout, [&](const Tensors& in) { return resize(in[0], 4, 3, options); }, {image}),
        image, 4, 3, options);
  }
}

TEST_CASE("one definition serves any batch and image size") {
  const Tensor image = placeholder({size("n"), 2, size("h"), size("w")}, f32, "image");
  const Tensor doubled = resize(image, image.shape()[2] * 2, 7);
  const Tensor pooled = max_pool2d(image, 2, {.stride = 2, .ceil_mode = true});
  const Program resizes(doubled, {image}), pools(pooled, {image}),
      enlarges(upsample(image, 1.7, 3), {image});
  for (const Dims& dims :
       {Dims{1, 2, 1, 1}, Dims{3, 2, 5, 4}, Dims{0, 2, 3, 3}, Dims{1, 2, 2, 37}}) {
    const Array data = random_array(dims);
    expect_resized(resizes({data}), data, dims[2] * 2, 7, {});
    expect_resized(enlarges({data}), data, std::llround(static_cast<double>(dims[2]) * 1.7),
                   dims[3] * 3,
                   {.method = Interpolation::Nearest,
                    .coordinates = Coordinates::Asymmetric,
                    .rounding = Rounding::Floor});
    const Elements x(data, -HUGE_VAL);
    expect(pools({data}), {dims[0], 2, (dims[2] + 1) / 2, (dims[3] + 1) / 2}, [&](const Dims& at) {
      return std::ranges::max(tabulate({2, 2}, [&](const Dims& tap) {
        return x({at[0], at[1], at[2] * 2 + tap[0], at[3] * 2 + tap[1]});
      }));
    });
  }
}

TEST_CASE("crop_and_resize samples boxes") {
  const auto crop = [](const Array& image, const Values& box, double index, int64_t height,
                       int64_t width, Interpolation method) {
    return run(
        [&](const Tensors& in) {
          return crop_and_resize(in[0], in[1], in[2], height, width,
                                 {.method = method, .extrapolation_value = -1});
        },
        {image, from_doubles(box, {1, 4}), from_doubles({index}, {1}, i32)});
  };
  const Array images = random_array({2, 3, 5, 6});
  const Elements x(images);
  const Array second = from_doubles(Values(x.values.begin() + 90, x.values.end()), {1, 3, 5, 6});
  for (Interpolation method :
       {Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic}) {
    expect_resized(crop(images, {0, 0, 1, 1}, 1, 7, 4, method), second, 7, 4,
                   {.method = method,
                    .coordinates = Coordinates::AlignCorners,
                    .rounding = Rounding::PreferCeil});
  }
  // A flipped box that overhangs the top, and one output column at the middle of the box.
  expect(crop(images, {1, 0, -0.25, 1}, 0, 6, 1, Interpolation::Linear), {1, 3, 6, 1},
         [&](const Dims& at) {
           return at[2] == 5 ? -1 : (x({0, at[1], 4 - at[2], 2}) + x({0, at[1], 4 - at[2], 3})) / 2;
         });
  CHECK(Elements(crop(counting({1, 1, 224, 1}), {0.2, 0, 1, 1}, 0, 224, 1, Interpolation::Linear))
            .values.back() == 223);
  expect_close(crop(counting({1, 1, 2, 2}), {NAN, 0, 1, 1}, 0, 1, 1, Interpolation::Linear),
               Values{-1});
  testing::refuses<ArgumentError>(
      [&] { crop(images, {0, 0, 1, 1}, 2, 2, 2, Interpolation::Linear); }, {"in"});
}

}  // namespace tenter::ops
