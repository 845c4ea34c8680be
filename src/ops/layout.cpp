// Layouts: parsing them, and translating between stored indices and the four axes.
#include "ops/layout.h"

#include <algorithm>
#include <charconv>

namespace tenter::ops {

Layout::Layout(const Checker& check, std::string text) : check_(check), text_(std::move(text)) {
  check_.require(
      parse(),
      "{:?} is not a layout. Give N, C, H and W once each, and at most one block of each, "
      "as in NHWC, NCHW16c or NCHW4n8c.",
      text_);
}

bool Layout::parse() {
  std::string seen;
  const char* const end = text_.data() + text_.size();
  for (const char* at = text_.data(); at != end; ++at) {
    int block = 1;
    const auto [letter, error] = std::from_chars(at, end, block);
    const bool is_block = letter != at;
    at = letter;
    if (at == end || block < 1 || error == std::errc::result_out_of_range) return false;
    const size_t axis = std::string_view(is_block ? "nchw" : "NCHW").find(*at);
    if (axis == std::string_view::npos || seen.find(*at) != std::string::npos) return false;
    seen += *at;
    dimensions_.push_back({axis, is_block});
    if (is_block) blocks_[axis] = block;
  }
  return std::ranges::count(dimensions_, false, &Dimension::is_block) == 4;
}

Nchw Layout::shape_of(const Tensor& images) const {
  const Shape& stored = images.shape();
  check_.require(stored.size() == dimensions_.size(),
                 "the layout {} needs rank {}, but {} has rank {}.", text_, dimensions_.size(),
                 describe(images), stored.size());
  Nchw shape{1, 1, 1, 1};
  for (size_t d = 0; d < stored.size(); ++d) {
    const auto [axis, is_block] = dimensions_[d];
    check_.require(!is_block || stored[d].as_int() == blocks_[axis],
                   "the layout {} needs dimension {} of {} to be {}.", text_, d, describe(images),
                   blocks_[axis]);
    shape[axis] *= stored[d];
  }
  return shape;
}

Expr Layout::read(const Tensor& images, const Nchw& at) const {
  Indices stored;
  for (const auto [axis, is_block] : dimensions_) {
    stored.push_back(is_block ? at[axis] % blocks_[axis] : at[axis] / blocks_[axis]);
  }
  return images(stored);
}

Shape Layout::stored_shape(const Nchw& shape) const {
  Shape stored;
  for (const auto [axis, is_block] : dimensions_) {
    const int64_t block = blocks_[axis];
    check_.require(same_extent(shape[axis] % block, 0),
                   "the layout {} needs {} to be a multiple of {}, but it is {}.", text_,
                   "NCHW"[axis], block, shape[axis]);
    stored.push_back(is_block ? block : simplify(shape[axis] / block));
  }
  return stored;
}

Tensor Layout::compute(const Nchw& shape, const std::function<Expr(const Nchw&)>& body,
                       std::string name) const {
  ComputeOptions options{std::move(name)};
  for (const auto [axis, is_block] : dimensions_) {
    options.axes.push_back(fmt::format("{}{}", "ncyx"[axis], is_block ? ".block" : ""));
  }
  const auto element = [&](const Indices& stored) {
    Nchw at{0, 0, 0, 0};
    std::vector<Range> within_blocks;
    for (size_t d = 0; d < stored.size(); ++d) {
      const auto [axis, is_block] = dimensions_[d];
      at[axis] += is_block ? stored[d] : stored[d] * blocks_[axis];
      if (is_block) within_blocks.push_back({Var(stored[d]), 0, blocks_[axis]});
    }
    // This turns `(c * 16 + c.block) / 16` back into `c`.
    return within_blocks.empty() ? body(at) : simplify(body(at), within_blocks);
  };
  return tenter::compute(stored_shape(shape), element, options);
}

Tensor convert_layout(const Tensor& image, const std::string& from, const std::string& to,
                      const std::string& name) {
  const Checker check{"convert_layout"};
  const Layout source(check, from), result(check, to);
  return result.compute(
      source.shape_of(image), [&](const Nchw& at) { return source.read(image, at); }, name);
}

}  // namespace tenter::ops
