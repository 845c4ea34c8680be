// The parts of a definition, whatever its kind.
#include "ir/definition.h"

#include <utility>

#include "ir/operation.h"
#include "ir/walk.h"

namespace tenter::ir {
namespace {

// Every expression of a definition, in one fixed order.
std::vector<Expr*> expressions_in(Definition& definition) {
  std::vector<Expr*> all;
  const auto add = [&](Tuple& exprs) {
    for (Expr& e : exprs) all.push_back(&e);
  };
  const auto add_reduction = [&](Reduction& reduction) {
    add(reduction.sources);
    add(reduction.init);
    all.push_back(&reduction.where);
    for (Domain& domain : reduction.domain) all.insert(all.end(), {&domain.begin, &domain.extent});
  };
  std::visit(Overloaded{[&](Map& map) { add(map.values); }, [&](Scan& scan) { add(scan.values); },
                        [&](Reduce& reduce) {
                          add_reduction(reduce.reduction);
                          if (reduce.epilogue) add(reduce.epilogue->values);
                        },
                        [&](Scatter& scatter) {
                          add_reduction(scatter.reduction);
                          add(scatter.destination);
                        }},
             definition.kind);
  return all;
}

Tuple values_of(const Reduce& reduce) {
  Tuple totals = make_reduce(reduce.reduction);
  if (!reduce.epilogue) return totals;
  ExprMap<Expr> values;
  for (size_t c = 0; c < totals.size(); ++c) values.emplace(reduce.epilogue->totals[c], totals[c]);
  return substitute(reduce.epilogue->values, values);
}

}  // namespace

const Tuple& Definition::values() const {
  static const Tuple kNone;
  if (const auto* scan = std::get_if<Scan>(&kind)) return scan->values;
  return is<Map>() ? std::get<Map>(kind).values : kNone;
}

const Reduction* Definition::reduction() const {
  return match(
      *this, [](const Map&) -> const Reduction* { return nullptr; },
      [](const Scan&) -> const Reduction* { return nullptr; },
      [](const Reduce& reduce) { return &reduce.reduction; },
      [](const Scatter& scatter) { return &scatter.reduction; });
}

Reduction* Definition::reduction() {
  return const_cast<Reduction*>(std::as_const(*this).reduction());
}

const Epilogue* Definition::epilogue() const {
  const auto* reduce = std::get_if<Reduce>(&kind);
  return reduce != nullptr && reduce->epilogue ? &*reduce->epilogue : nullptr;
}

Epilogue* Definition::epilogue() { return const_cast<Epilogue*>(std::as_const(*this).epilogue()); }

const Carry* Definition::carry() const {
  const auto* reduce = std::get_if<Reduce>(&kind);
  return reduce != nullptr && reduce->carry ? &*reduce->carry : nullptr;
}

Laws Definition::laws() const {
  return match(
      *this, [](const Map&) { return Laws(); }, [](const Scan&) { return Laws(); },
      [](const Reduce& reduce) { return reduce.laws; },
      [](const Scatter& scatter) { return scatter.laws; });
}

Tuple Definition::expressions() const {
  Tuple all;
  for (const Expr* e : expressions_in(const_cast<Definition&>(*this))) all.push_back(*e);
  return all;
}

Definition Definition::map(const std::function<Tuple(const Tuple&)>& change) const {
  const Tuple changed = change(expressions());
  Definition result = *this;
  size_t next = 0;
  for (Expr* e : expressions_in(result)) *e = changed[next++];
  return result;
}

std::vector<Tensor> Definition::inputs() const { return tensors_read(expressions()); }

std::vector<Tensor> make_results(const std::string& name, const Definition& definition) {
  Operation operation{Operation::Kind::Compute, name, definition.shape, {}};
  operation.axes = definition.axes;
  match(
      definition, [&](const Map& map) { operation.values = map.values; },
      [&](const Scan& scan) { operation.values = scan.values; },
      [&](const Reduce& reduce) { operation.values = values_of(reduce); },
      [&](const Scatter& scatter) {
        operation.kind = Operation::Kind::Scatter;
        operation.scatter = scatter.reduction;
        operation.destination = scatter.destination;
        operation.dtypes = {scatter.reduction.sources[0].dtype()};
      });
  for (const Expr& value : operation.values) operation.dtypes.push_back(value.dtype());
  return make_tensors(std::move(operation));
}

}  // namespace tenter::ir
