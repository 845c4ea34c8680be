// Defines `update` and `in_place`, and recognises their results.
#include "ir/state.h"

#include <algorithm>

#include "ir/arith/facts.h"
#include "ir/bad_index.h"
#include "ir/print.h"
#include "ir/scan.h"
#include "ir/typing.h"
#include "ir/walk.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "support/exported.h"
#include "tenter/scatter.h"
#include "tenter/state.h"

namespace tenter {
namespace {

std::string with_type(const Tensor& tensor) {
  return fmt::format("{} ({})", tensor.name(), ir::to_string(tensor.dtype(), tensor.shape()));
}

Tensor copied(const Tensor& tensor, const std::string& name) {
  return compute(tensor.shape(), [&](const Tuple& at) { return tensor(at); }, name);
}

// True where the box lies in `base`. Elsewhere it fails the call.
Expr require_box(const Tensor& base, const Tuple& start, const Tensor& part,
                 const std::string& name) {
  Expr checked = ir::constant(boolean, 1), fits = checked;
  for (size_t d = 0; d < start.size(); ++d) {
    const Expr &length = part.shape()[d], &room = base.shape()[d];
    const Expr inside = start[d] >= 0 && start[d] <= room - length;
    if (arith::Facts().proves(inside)) continue;
    if (arith::Facts().proves(!inside)) {
      refuse<DefinitionError>("update: along dimension {}, {} at {} does not fit in {}.", d,
                              with_type(part), start[d], with_type(base));
    }
    const ir::Message message = ir::bad_box_message(name, base.name(), d, start[d], length, room);
    checked = ir::and_then(checked,
                           select(inside, true, ir::fail(boolean, message.format, message.values)));
    fits = fits && inside;
  }
  // The prover cannot see through those selects, so the plain condition is repeated for it.
  return ir::and_then(checked, fits);
}

}  // namespace

template <class>
Tensor update(const Tensor& base, const std::vector<Expr>& start, const Tensor& part,
              const std::string& name) {
  if (part.dtype() != base.dtype() || part.shape().size() != base.shape().size()) {
    refuse<DefinitionError>("update: {} must have the type and the rank of {}.", with_type(part),
                            with_type(base));
  }
  const Tuple corner = ir::as_indices(start, base.shape(), base.name());
  if (corner.empty()) return copied(part, name);
  std::vector<Axis> box;
  Tuple destination;
  for (size_t d = 0; d < corner.size(); ++d) {
    box.push_back(reduce_axis(part.shape()[d], fmt::format("i{}", d)));
    destination.push_back(corner[d] + box[d]);
  }
  const Reducer replace({cast(base.dtype(), 0)},
                        [](const Tuple&, const Tuple& later) { return later; });
  return scatter(
      base.shape(), box, destination, part(Tuple(box.begin(), box.end())),
      {.name = name,
       .where = support::on_deep_stack([&] { return require_box(base, corner, part, name); }),
       .combine = replace,
       .init = [&](const Tuple& at) { return base(at); }});
}
template TENTER_EXPORTED Tensor update<>(const Tensor&, const std::vector<Expr>&, const Tensor&,
                                         const std::string&);

template <class>
Tensor in_place(const Tensor& input, const Tensor& value) {
  if (input->kind != ir::Operation::Kind::Placeholder || ir::is_constant_tensor(input) ||
      input->is_strided) {
    refuse<DefinitionError>(
        "in_place: {} is {}, but only a dense placeholder has an array to overwrite.", input.name(),
        input->is_strided ? "strided" : "not a placeholder");
  }
  const auto is_same = [](const Expr& a, const Expr& b) { return simplify(a - b).as_int() == 0; };
  if (value.dtype() != input.dtype() ||
      !std::ranges::equal(value.shape(), input.shape(), is_same)) {
    refuse<DefinitionError>("in_place: {} must have the type and the shape of {}.{}",
                            with_type(value), with_type(input),
                            ir::note_on_namesakes({value.shape(), input.shape()}));
  }
  ir::require_no_steps(value);
  // The value needs a stage of its own.
  const bool has_stage = (value->scatter || !value->values.empty()) && !value->overwrites;
  const Tensor staged = has_stage ? value : copied(value, value.name() + ".copy");
  ir::Operation output = *copied(staged, input.name() + ".in_place").operator->();
  output.overwrites = input;
  return ir::make_tensors(std::move(output))[0];
}
template TENTER_EXPORTED Tensor in_place<>(const Tensor&, const Tensor&);

std::optional<Tuple> ir::start_of_box(const Reduction& points, const Tuple& destination) {
  if (!points.combiner.result[0].same_as(points.combiner.right[0]) ||
      points.domain.size() != destination.size())
    return std::nullopt;
  ExprSet axes;
  for (const Domain& side : points.domain) axes.insert(side.axis);
  ExprSet inner = axes;
  Tuple start;
  for (size_t d = 0; d < destination.size(); ++d) {
    const auto& [axis, begin, extent] = points.domain[d];
    start.push_back(substitute(destination[d], {{axis, constant(i64, 0)}}));
    if (begin.as_int() != 0 || uses_any(extent, axes) || uses_any(start[d], inner) ||
        !destination[d].same_as(start[d] + axis))
      return std::nullopt;
    inner.erase(axis);
  }
  return start;
}

Tensor ir::value_of(const Tensor& output) {
  return output->overwrites ? tensors_read(output->values).at(0) : output;
}

}  // namespace tenter
