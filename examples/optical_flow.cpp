// Finds the motion between two pictures, with resize, correlation and argmax in one kernel.
//
//   optical_flow FIRST SECOND [flow.png]   writes the motion as colours; grey is still
//   optical_flow                           makes a pair with a known shift, and checks the answer
//
// Pixels are taken as they are stored: a JPEG's orientation tag is not applied.
#include <tenter/tenter.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numbers>
#include <random>
#include <stdexcept>

#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

namespace te = tenter;
namespace ops = te::ops;

namespace {

constexpr int64_t kLongestSide = 160;  // pictures are compared at no more than this size
constexpr int64_t kReach = 6;          // the largest motion that is looked for, at that size
constexpr int64_t kPatch = 5;          // the side of the patches that are compared

struct Flow {
  te::Array motion;   // i64 [height, width, 2]: down and right
  te::Array colours;  // u8 [height, width, 3]
};

// Both pictures are u8 [1, height, width, 3].
Flow find_flow(const te::Array& first, const te::Array& second) {
  const std::vector<int64_t> shape = first.shape();
  const int64_t longest = std::max({shape[1], shape[2], kLongestSide});
  const int64_t height = std::max<int64_t>(shape[1] * kLongestSide / longest, 1);
  const int64_t width = std::max<int64_t>(shape[2] * kLongestSide / longest, 1);

  const te::Tensor a = te::placeholder({1, shape[1], shape[2], 3}, te::u8, "first");
  const te::Tensor b = te::placeholder(a.shape(), te::u8, "second");
  const auto shrunk = [&](const te::Tensor& picture) {
    const te::Tensor small =
        ops::resize(picture, height, width, {.layout = "NHWC", .dtype = te::f32});
    return ops::convert_layout(small, "NHWC", "NCHW");
  };
  const te::Tensor cost = ops::correlation(shrunk(a), shrunk(b),
                                           {.kernel_size = kPatch,
                                            .max_displacement = kReach,
                                            .padding = kReach + kPatch / 2,
                                            .multiply = false});

  // A channel of the cost volume stands for one displacement.
  constexpr int64_t kSide = 2 * kReach + 1;
  const auto down = [](const te::Expr& channel) { return channel / kSide - kReach; };
  const auto right = [](const te::Expr& channel) { return channel % kSide - kReach; };
  const te::Axis d = te::reduce_axis(kSide * kSide, "d");
  const te::Tensor best = te::compute(
      {height, width},
      [&](te::Var y, te::Var x) {
        // In a flat region every displacement matches, so prefer the shortest.
        return te::argmax(-cost(0, d, y, x) - 0.05 * (te::abs(down(d)) + te::abs(right(d))), d);
      },
      "best");

  const te::Tensor motion = te::compute(
      {height, width, 2},
      [&](te::Var y, te::Var x, te::Var c) {
        return te::select(c == 0, down(best(y, x)), right(best(y, x)));
      },
      "motion");
  // Red, green and blue each measure the motion along a direction of their own.
  const te::Tensor colours = te::compute(
      {height, width, 3},
      [&](te::Var y, te::Var x, te::Var c) {
        const te::Expr angle = c * (2 * std::numbers::pi / 3);
        const te::Expr along = motion(y, x, 0) * te::sin(angle) + motion(y, x, 1) * te::cos(angle);
        return te::cast(te::u8, 128 + along * (128.0 / kReach));
      },
      "colours");

  const te::Kernel kernel =
      te::build(te::auto_schedule({motion, colours}), {a, b, motion, colours});
  Flow flow{te::Array({height, width, 2}, te::i64), te::Array({height, width, 3}, te::u8)};
  kernel(first, second, flow.motion, flow.colours);
  return flow;
}

te::Array load_picture(const std::string& path) {
  int width = 0, height = 0;
  const std::shared_ptr<void> pixels(stbi_load(path.c_str(), &width, &height, nullptr, 3),
                                     stbi_image_free);
  if (!pixels)
    throw std::runtime_error(
        fmt::format("cannot read {} as PNG or JPEG: {}", path, stbi_failure_reason()));
  return te::Array::view(
      {.data = pixels.get(), .shape = {1, height, width, 3}, .dtype = te::u8, .owner = pixels});
}

// The file takes its name only once it is whole.
void save_picture(const std::string& path, const te::Array& picture) {
  const int height = static_cast<int>(picture.shape()[0]),
            width = static_cast<int>(picture.shape()[1]);
  const std::string partial = path + ".partial";
  if (stbi_write_png(partial.c_str(), width, height, 3, picture.data(), 3 * width) == 0 ||
      std::rename(partial.c_str(), path.c_str()) != 0) {
    const std::string cause = std::strerror(errno);
    std::remove(partial.c_str());
    throw std::runtime_error(fmt::format("cannot write {}: {}", path, cause));
  }
}

// Noise at twice the working size, and the same noise moved. Only the borders cannot be matched.
bool recovers_a_known_shift() {
  constexpr int64_t kHeight = 120, kWidth = kLongestSide, kDown = -3, kRight = 5;
  const te::Array first({1, 2 * kHeight, 2 * kWidth, 3}, te::u8), second(first.shape(), te::u8);
  std::mt19937 engine(1);
  std::ranges::generate(first.values<uint8_t>(), [&] { return static_cast<uint8_t>(engine()); });
  const auto noise = first.values<uint8_t>();
  const int64_t moved_by = (2 * kDown * 2 * kWidth + 2 * kRight) * 3;
  std::ranges::rotate_copy(noise, noise.begin() + (first.size() - moved_by) % first.size(),
                           second.values<uint8_t>().begin());

  const Flow flow = find_flow(first, second);
  const auto motion = flow.motion.values<int64_t>();
  constexpr int64_t kBorder = kReach + kPatch / 2;
  int64_t right = 0, all = 0;
  for (int64_t y = kBorder; y < kHeight - kBorder; ++y) {
    for (int64_t x = kBorder; x < kWidth - kBorder; ++x, ++all) {
      const auto at = static_cast<size_t>(2 * (y * kWidth + x));
      if (motion[at] == kDown && motion[at + 1] == kRight) ++right;
    }
  }
  fmt::print("The shift ({}, {}) was recovered at {} of {} pixels.\n", kDown, kRight, right, all);
  return right == all;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) return recovers_a_known_shift() ? 0 : 1;
  if (argc != 3 && argc != 4)
    throw std::runtime_error("usage: optical_flow [FIRST SECOND [flow.png]]");
  const te::Array first = load_picture(argv[1]), second = load_picture(argv[2]);
  if (first.shape() != second.shape()) {
    throw std::runtime_error(
        fmt::format("{} and {} must have the same width and height", argv[1], argv[2]));
  }
  const std::string output = argc == 4 ? argv[3] : "flow.png";
  save_picture(output, find_flow(first, second).colours);
  fmt::print("Wrote {}\n", output);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
