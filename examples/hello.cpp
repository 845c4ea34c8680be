// A whole small program: the sums of a matrix's columns, in vector lanes and on all cores.
#include <tenter/tenter.h>

#include <iostream>

namespace te = tenter;

int main() {
  auto n = te::size("n");
  auto A = te::placeholder({n, 64}, te::f32, "A");
  auto k = te::reduce_axis(n, "k");
  auto B = te::compute({64}, [&](te::Var i) { return te::sum(A(k, i), k); }, "B");

  te::Schedule s(B);
  auto [outer, lanes] = s[B].split(s[B].axes<1>()[0], 16);
  s[B].parallel(outer).vectorize(lanes);
  std::cout << te::lower(s, {A, B}, "column_sums");

  te::Array a = te::Array::from(std::vector<float>(192, 1), {3, 64}), b({64}, te::f32);
  te::build(s, {A, B})(a, b);
  return b.values<float>()[0] == 3 ? 0 : 1;
}
