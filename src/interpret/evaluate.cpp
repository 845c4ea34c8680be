// The first oracle: each tensor computed whole, element by element, as its definition reads.
#include "tenter/evaluate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "interpret/calculator.h"
#include "ir/bad_index.h"
#include "ir/limits.h"
#include "ir/operation.h"
#include "ir/print.h"
#include "ir/rounding.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "support/deep_stack.h"
#include "support/errors.h"

namespace tenter::interpret {
namespace {

using Inputs = std::vector<std::pair<Tensor, Array>>;

/// The values of one tensor.
struct Table {
  Table(const Tensor& tensor, const Array& dense)
      : name(tensor.name()),
        array(dense),
        shape(dense.shape()),
        type(type_of(dense.dtype())),
        element_bytes(dense.dtype().bytes()),
        data(static_cast<std::byte*>(dense.data())) {}

  Scalar get(int64_t position) const { return read_element(type, data + position * element_bytes); }
  void set(int64_t position, Scalar value) const {
    write_element(type, data + position * element_bytes, value);
  }

  std::string name;
  Array array;
  std::vector<int64_t> shape;
  Type type;
  int64_t element_bytes;
  std::byte* data;
};

Array copy_of(const Array& dense) {
  Array copy(dense.shape(), dense.dtype());
  std::copy_n(static_cast<const std::byte*>(dense.data()), dense.size() * dense.dtype().bytes(),
              static_cast<std::byte*>(copy.data()));
  return copy;
}

class Evaluator : Calculator {
 public:
  explicit Evaluator(const Inputs& inputs) {
    for (const auto& [tensor, array] : inputs) add_input(tensor, array);
    for (size_t before = -1; before != solved_.size();) {
      before = solved_.size();
      for (const auto& [tensor, array] : inputs) {
        const std::vector<int64_t> given = array.shape();
        for (size_t d = 0; d < given.size(); ++d) solve(tensor.shape()[d], given[d]);
      }
    }
    for (const auto& [tensor, array] : inputs) {
      if (shape_of(tensor) != array.shape()) refuse_input(tensor, array, "shape");
    }
  }

  std::vector<Array> run(const std::vector<Tensor>& outputs) {
    std::ranges::for_each(outputs, ir::require_no_steps);
    for (const Tensor& tensor : ir::dataflow(outputs)) {
      if (tensor->steps.empty()) {
        define(tensor);
      } else if (tensor->kind != ir::Operation::Kind::Previous) {
        in_step_[tensor->steps.back()].push_back(tensor);
      }
    }
    std::vector<Array> results;
    std::unordered_set<Tensor> returned;
    for (const Tensor& tensor : outputs) {
      const Array& array = tables_.at(tensor).array;
      const bool is_input = tensor->kind == ir::Operation::Kind::Placeholder;
      results.push_back(is_input || !returned.insert(tensor).second ? copy_of(array) : array);
    }
    return results;
  }

 private:
  void define(const Tensor& tensor) {
    reader_ = tensor.name();
    switch (tensor->kind) {
      case ir::Operation::Kind::Previous:
      case ir::Operation::Kind::Compute: compute(tensor); break;
      case ir::Operation::Kind::Scatter: scatter(tensor); break;
      case ir::Operation::Kind::Scan: scan(tensor); break;
      case ir::Operation::Kind::Placeholder:
        if (tensor->elements) tables_.try_emplace(tensor, tensor, *tensor->elements);
        if (tables_.contains(tensor)) break;
        refuse<ArgumentError>("evaluate: {} is read, but has no array. Add it to the inputs.",
                              tensor.name());
    }
    memory_changed();
  }

  void add_input(const Tensor& tensor, const Array& array) {
    if (tensor->kind != ir::Operation::Kind::Placeholder || ir::is_constant_tensor(tensor)) {
      refuse<ArgumentError>("evaluate: {} is {}, and only a placeholder can be an input.",
                            tensor.name(),
                            ir::is_constant_tensor(tensor) ? "a constant" : "computed");
    }
    if (array.dtype() != tensor.dtype()) refuse_input(tensor, array, "dtype");
    if (array.shape().size() != tensor.shape().size()) refuse_input(tensor, array, "rank");
    if (!tables_.try_emplace(tensor, tensor, array.to(Device::Cpu).dense()).second) {
      refuse<ArgumentError>("evaluate: {} is given twice. Give it one array.", tensor.name());
    }
  }

  [[noreturn]] static void refuse_input(const Tensor& tensor, const Array& array,
                                        std::string_view what) {
    refuse<ArgumentError>("evaluate: the array for {} has the wrong {}: it is {}[{}], not {}.",
                          tensor.name(), what, array.dtype().name(), fmt::join(array.shape(), ", "),
                          ir::to_string(tensor.dtype(), tensor.shape()));
  }

  std::vector<Var> unsolved(const Tuple& exprs) const {
    std::vector<Var> sizes = ir::free_variables(exprs);
    std::erase_if(sizes, [&](const Var& size) { return solved_.contains(size); });
    return sizes;
  }

  /// Takes `extent` to be a line in its one unknown size, and keeps the solution if that fits.
  void solve(const Expr& extent, int64_t given) {
    const std::vector<Var> unknown = unsolved({extent});
    if (unknown.size() != 1) return;
    const auto extent_at = [&](int64_t size) -> __int128 {
      set(compile(unknown[0]), {{size}});
      return get(compile(extent)).scalar.bits;
    };
    const auto offset = extent_at(0), scale = extent_at(1) - offset;
    if (scale == 0 || extent_at(1 << 20) != offset + scale * (1 << 20)) return;
    const auto size = std::clamp<__int128>((given - offset) / scale, 0, ir::kMaxExtent);
    extent_at(static_cast<int64_t>(size));
    solved_.insert(unknown[0]);
  }

  void require_solved(const Tensor& tensor, const Tuple& exprs) const {
    for (const Var& size : unsolved(exprs)) {
      if (ir::is_axis(size)) continue;
      refuse<ArgumentError>(
          "evaluate: {0} uses the size {1}, but no input has a dimension a * {1} + b. Add an input "
          "that has; nothing need read it.",
          tensor.name(), size.name());
    }
  }

  std::vector<int64_t> shape_of(const Tensor& tensor) {
    require_solved(tensor, tensor.shape());
    std::vector<int64_t> shape;
    for (const Value& extent : get(compile(tensor.shape()))) shape.push_back(extent.scalar.bits);
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
      refuse<ArgumentError>("evaluate: with these inputs, {} has the negative shape [{}].",
                            tensor.name(), fmt::join(shape, ", "));
    }
    return shape;
  }

  /// The table of a computed tensor. One in a scan's step is filled many times.
  const Table& table_for(const Tensor& tensor) {
    if (const auto found = tables_.find(tensor); found != tables_.end()) return found->second;
    const Array array(shape_of(tensor), tensor.dtype());
    return tables_.try_emplace(tensor, tensor, array).first->second;
  }

  /// Sets the axes of `tensor` to each element's indices, and calls `visit` with its position.
  void for_each_element(const Tensor& tensor, const std::function<void(int64_t)>& visit) {
    const Table& table = table_for(tensor);
    const std::vector<Term*> axes = compile(tensor->axes);
    for (Term* axis : axes) set(axis, {});
    for (int64_t position = 0, end = table.array.size(); position < end; ++position) {
      visit(position);
      for (size_t d = axes.size(); d-- > 0;) {
        const int64_t next = (axes[d]->value.scalar.bits + 1) % table.shape[d];
        set(axes[d], {{next}});
        if (next != 0) break;
      }
    }
  }

  /// Sets the elements of an operation's results to `values`.
  void fill(const Tensor& first, const Tuple& values) {
    require_solved(first, values);
    std::vector<const Table*> results;
    for (const Tensor& tensor : ir::siblings(first)) results.push_back(&table_for(tensor));
    const std::vector<Term*> terms = compile(values);
    for_each_element(first, [&](int64_t position) {
      for (size_t at = 0; at < terms.size(); ++at)
        results[at]->set(position, get(terms[at]).scalar);
    });
  }

  void scan(const Tensor& tensor) {
    const ir::Recurrence& recurrence = *tensor->scan;
    for (const Tensor& result : ir::siblings(tensor)) table_for(result);
    for (const Tensor& previous : recurrence.previous) define(previous);
    const auto element_of = [&](size_t state) {
      const std::vector<Axis>& axes = recurrence.previous[state]->axes;
      return ir::sibling(tensor, state)(
          ir::inserted(Tuple(axes.begin(), axes.end()), recurrence.position, recurrence.step));
    };
    const int64_t steps = table_for(tensor).shape[recurrence.position];
    for (int64_t step = 0; step < steps; ++step) {
      set(compile(recurrence.step), {{recurrence.reverse ? steps - 1 - step : step}});
      for (const Tensor& part : in_step_[recurrence.step]) define(part);
      // Every next state is recorded before any previous one is replaced.
      for (size_t state = 0; state < tensor->values.size(); ++state) {
        const Table& result = table_for(ir::sibling(tensor, state));
        Term *element = compile(element_of(state)), *next = compile(tensor->values[state]);
        for_each_element(recurrence.previous[state], [&](int64_t) {
          result.set(position_in(result, element->args), get(next).scalar);
        });
      }
      for (size_t state = 0; state < tensor->values.size(); ++state)
        fill(recurrence.previous[state], {element_of(state)});
      memory_changed();
    }
  }

  void compute(const Tensor& tensor) { fill(tensor, ir::fuse_written_sums(tensor->values)); }

  void scatter(const Tensor& tensor) {
    const ir::Reduction& points = *tensor->scatter;
    Tuple parts = tensor->destination;
    parts.push_back(ir::make_reduce(points)[0]);
    require_solved(tensor, parts);

    fill(tensor, points.init.empty() ? points.combiner.identity : points.init);
    const Table& table = tables_.at(tensor);
    const Fold& fold = *compile(points);
    const std::vector<Term*> destination = compile(tensor->destination);
    for_each_point(fold, [&] {
      const int64_t position = position_in(table, destination);
      std::vector<Value> total = {{table.get(position)}};
      merge(fold.merger, total, get(fold.sources));
      table.set(position, total[0].scalar);
    });
  }

  int64_t position_in(const Table& table, std::span<Term* const> indices) {
    int64_t position = 0;
    for (size_t d = 0; d < indices.size(); ++d) {
      const int64_t index = get(indices[d]).scalar.bits, extent = table.shape[d];
      if (index < 0 || index >= extent) refuse_index(table, d, *indices[d]);
      position = position * extent + index;
    }
    return position;
  }

  [[noreturn]] void refuse_index(const Table& table, size_t dimension, Term& index) {
    const int64_t value = get(&index).scalar.bits;
    const bool is_unsigned = index.op == ir::Op::Cast && index.operand_type == Type::U64;
    const ir::Message origin = ir::origin_of(index.source);
    refuse<ArgumentError>(
        "evaluate: in {}, index {} of {} is out of range: {} is {}{}, and must be at least 0 and "
        "below {}.",
        reader_, dimension, table.name, index.source,
        is_unsigned ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value),
        filled_in(origin.format, compile(origin.values)), table.shape[dimension]);
  }

  void* locate(const Expr& access) override { return &tables_.at(access->tensor()); }

  Value access(const Term& term) override {
    const Table& table = *static_cast<const Table*>(term.array);
    return {table.get(position_in(table, term.args))};
  }

  void fail(const std::string& message, uint32_t) override { throw ArgumentError(message); }

  std::unordered_map<Tensor, Table> tables_;
  ir::ExprMap<std::vector<Tensor>> in_step_;  ///< for each scan's index, producers first
  ir::ExprSet solved_;
  std::string reader_;  ///< the tensor that is being computed
};

}  // namespace
}  // namespace tenter::interpret

std::vector<tenter::Array> tenter::evaluate(const std::vector<Tensor>& outputs,
                                            const std::vector<std::pair<Tensor, Array>>& inputs) {
  return support::on_deep_stack([&] { return interpret::Evaluator(inputs).run(outputs); });
}
