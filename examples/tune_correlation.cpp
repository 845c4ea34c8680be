// A GPU template for the correlation of two images, as optical flow networks use it.
// With a GPU it is tuned. Without, one setting of its knobs runs on the emulator.
#include <fmt/core.h>
#include <tenter/tenter.h>

#include <random>

namespace te = tenter;

// For each displacement within `reach`, the mean product of two patches of `window` pixels a side.
struct Correlation {
  int64_t channels, height, width, reach, window;
  int64_t side = 2 * reach + 1, border = reach + window / 2;

  te::Tensor first = te::placeholder({channels, height, width}, te::f32, "first");
  te::Tensor second = te::placeholder({channels, height, width}, te::f32, "second");
  te::Tensor first_padded = padded(first), second_padded = padded(second);

  te::Axis rc = te::reduce_axis(channels, "rc");
  te::Axis ry = te::reduce_axis(window, "ry"), rx = te::reduce_axis(window, "rx");
  te::Tensor sums = te::compute(
      {side * side, height, width},
      [&](te::Var d, te::Var y, te::Var x) {
        return te::sum(first_padded(rc, y + ry + reach, x + rx + reach) *
                           second_padded(rc, y + ry + d / side, x + rx + d % side),
                       {rc, ry, rx});
      },
      "sums");
  te::Tensor cost = te::compute(
      sums.shape(),
      [&](te::Var d, te::Var y, te::Var x) { return sums(d, y, x) / (channels * window * window); },
      "cost");

  te::Tensor padded(const te::Tensor& image) const {
    const auto pixel = [&](te::Var c, te::Var y, te::Var x) {
      const te::Expr inside =
          y >= border && y < height + border && x >= border && x < width + border;
      return te::select(inside, image(c, y - border, x - border), 0);
    };
    return te::compute({channels, height + 2 * border, width + 2 * border}, pixel,
                       image.name() + "_padded");
  }

  te::Schedule operator()(te::Trial& trial) const {
    using enum te::Gpu;
    te::Schedule s(cost);

    // Each axis goes onto blocks, virtual threads, threads, and the elements of one thread.
    auto [d, y, x] = s[cost].axes<3>();
    const auto along_d = trial.factors<3>("channel", d, 9);
    const auto along_y = trial.factors<3>("row", y, 8);
    const auto along_x = trial.factors<3>("column", x, 32);
    auto [bd, vd, td, di] = s[cost].split(d, along_d);
    auto [by, vy, ty, yi] = s[cost].split(y, along_y);
    auto [bx, vx, tx, xi] = s[cost].split(x, along_x);
    s[cost].reorder({bd, by, bx, vd, vy, vx, td, ty, tx, di, yi, xi});
    s[cost].bind(bd, BlockZ).bind(vd, Virtual).bind(td, ThreadZ);
    s[cost].bind(by, BlockY).bind(vy, Virtual).bind(ty, ThreadY);
    s[cost].bind(bx, BlockX).bind(vx, Virtual).bind(tx, ThreadX);

    // Each thread keeps its sums in registers.
    auto [sd, sy, sx] = s[sums].axes<3>();
    auto [rco, rci] = s[sums].split(rc, trial.factors<1>("reduce_channel", rc, 16));
    auto [ryo, ryi] = s[sums].split(ry, trial.factors<1>("reduce_row", ry));
    auto [rxo, rxi] = s[sums].split(rx, trial.factors<1>("reduce_column", rx));
    s[sums].reorder({rco, ryo, rxo, rci, ryi, rxi, sd, sy, sx});
    s[sums].set_scope(te::Scope::Local).compute_at(s[cost], tx);

    // The block's threads fetch a tile of each image together, padding it as they go.
    for (const te::Tensor& image : {first_padded, second_padded}) {
      te::Stage tile = s[image].set_scope(te::Scope::Shared).compute_at(s[sums], rxo);
      auto [rest, fz, fy, fx] =
          tile.split(tile.fuse(tile.loops()), along_d[1], along_y[1], along_x[1]);
      tile.bind(fz, ThreadZ).bind(fy, ThreadY).bind(fx, ThreadX);
    }

    const int64_t depth = trial.choose("unroll_depth", {0, 64, 512});
    const bool is_explicit = trial.choose("unroll_explicitly", {0, 1}) == 1;
    s[cost].auto_unroll(bd, depth, is_explicit ? te::Unroll::Explicit : te::Unroll::Hint);
    return s;
  }
};

te::Array random_image(const Correlation& c, std::mt19937& engine) {
  te::Array image({c.channels, c.height, c.width}, te::f32);
  for (float& value : image.values<float>()) value = static_cast<float>(engine() % 9) - 4;
  return image;
}

bool runs_on_emulator() {
  const Correlation c{.channels = 3, .height = 5, .width = 11, .reach = 1, .window = 3};
  te::Trial trial({{"channel.1", 3},
                   {"row.1", 2},
                   {"column.0", 2},
                   {"column.1", 4},
                   {"reduce_channel.0", 2},
                   {"reduce_column.0", 3},
                   {"unroll_depth", 64}});
  const te::Kernel kernel =
      te::build(c(trial), {c.first, c.second, c.cost}, te::Target::cuda_emulator());

  std::mt19937 engine(1);
  const te::Array a = random_image(c, engine), b = random_image(c, engine);
  const te::Array want = te::evaluate({c.cost}, {{c.first, a}, {c.second, b}})[0];
  const te::Array got(want.shape(), te::f32);
  kernel(a, b, got);
  return std::ranges::equal(got.values<float>(), want.values<float>());
}

int main() {
  if (te::cuda::device_count() == 0) {
    const bool is_right = runs_on_emulator();
    fmt::print("No GPU, so nothing is tuned. On the emulator, one setting is {}.\n",
               is_right ? "right" : "WRONG");
    return is_right ? 0 : 1;
  }
  const Correlation c{.channels = 64, .height = 96, .width = 128, .reach = 4, .window = 3};
  const te::Tuned tuned = te::tune(c, {c.first, c.second, c.cost}, te::Target::cuda(),
                                   {.time_limit = std::chrono::seconds(30)});
  fmt::print("The best of {} takes {:.3f} ms:\n", tuned.measured, tuned.seconds * 1e3);
  for (const auto& [knob, value] : tuned.knobs) fmt::print("  {} = {}\n", knob, value);
}
