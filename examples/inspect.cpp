// Prints a kernel at each step of its making, and writes a report that finds two faults in its
// schedule. Usage: example_inspect [REPORT.html]
#include <tenter/tenter.h>

#include <iostream>

namespace te = tenter;

int main(int argc, char** argv) {
  const te::Tensor image = te::placeholder({514, 514}, te::f32, "image");
  const te::Tensor light = te::compute(
      image.shape(), [&](te::Var y, te::Var x) { return te::exp(image(y, x) * 2.2); }, "light");
  const te::Tensor across = te::compute(
      {514, 512},
      [&](te::Var y, te::Var x) { return light(y, x) + light(y, x + 1) + light(y, x + 2); },
      "across");
  const te::Tensor blur = te::compute(
      {512, 512},
      [&](te::Var y, te::Var x) {
        return (across(y, x) + across(y + 1, x) + across(y + 2, x)) / 9;
      },
      "blur");

  // The faults: each exponential is taken three times, and `across` is not vectorized.
  te::Schedule s(blur);
  auto [y, x] = s[blur].axes<2>();
  auto [yo, xo, yi, xi] = s[blur].tile(y, x, 32, 16);
  s[blur].parallel(yo).vectorize(xi);
  s[across].compute_at(s[blur], yo);
  s[light].compute_inline();

  std::cout << te::describe({blur}) << s << s.to_cpp();
  const te::Function function = te::lower(s, {image, blur}, "blur");
  std::cout << function << te::ir_after("flatten", function);

  const std::filesystem::path path = argc > 1 ? argv[1] : "blur.html";
  te::write_report(path, s, {image, blur}, {.name = "blur"});
  std::cout << "The report is in " << path << "\n";
}
