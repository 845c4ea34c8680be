// A scatter: each pixel adds 1 to its own bin. rfactor gives each thread bins of its own.
#include <tenter/tenter.h>

#include <algorithm>
#include <iostream>

namespace te = tenter;

int main() {
  auto n = te::size("n");
  auto pixels = te::placeholder({n}, te::u8, "pixels");
  auto p = te::reduce_axis(n, "p");
  auto bins = te::scatter({256}, p, {pixels(p)}, te::cast(te::i32, 1), {.name = "bins"});

  te::Schedule s(bins);
  auto part = s[bins].split_parts(p, 8)[0];
  s[s.rfactor(bins, part)].parallel(part);
  std::cout << te::lower(s, {pixels, bins}, "histogram");

  std::vector<uint8_t> image(10007);
  std::vector<int32_t> counted(256);
  for (size_t at = 0; at < image.size(); ++at)
    ++counted[image[at] = static_cast<uint8_t>(at * at / 7)];
  const te::Array result({256}, te::i32);
  te::build(s, {pixels, bins})(te::Array::from(image, {10007}), result);
  return std::ranges::equal(result.values<int32_t>(), counted) ? 0 : 1;
}
