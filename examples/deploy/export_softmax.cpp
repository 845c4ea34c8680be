// Exports a softmax over rows of any length. Usage: example_export_softmax FILE.o|FILE.so
#include <iostream>

#include "tenter/tenter.h"

namespace te = tenter;

int main(int argc, char** argv) try {
  const te::Tensor x = te::placeholder({te::size("rows"), te::size("columns")}, te::f32, "x");
  const te::Tensor y = te::ops::softmax(x);
  const te::Function softmax = te::lower(te::auto_schedule({y}), {x, y}, "softmax");
  te::export_kernel(softmax, argc > 1 ? argv[1] : "softmax.so");
} catch (const te::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
