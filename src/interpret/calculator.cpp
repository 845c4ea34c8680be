// Expressions, compiled to a graph that is quick to evaluate many times.
#include "interpret/calculator.h"

#include <algorithm>
#include <utility>

#include "ir/bad_index.h"

namespace tenter::interpret {
namespace {

using ir::Op;

bool is_access(Op op) { return op == Op::Read || op == Op::Load || op == Op::MaskedLoad; }

void add_inputs(std::vector<Term*>& inputs, std::span<Term* const> terms) {
  for (const Term* term : terms) {
    for (Term* input : term->inputs) {
      if (std::ranges::find(inputs, input) == inputs.end()) inputs.push_back(input);
    }
  }
}

}  // namespace

Term* Calculator::compile(const Expr& expr) {
  if (const auto found = compiled_.find(expr); found != compiled_.end()) return found->second;
  const Type type = type_of(expr.dtype());
  Term& term = terms_.emplace_back(Term{expr, expr->op, type, type});
  if (term.op == Op::Reduce) {
    term.fold = compile(ir::reduction_of(expr));
  } else if (!expr->args.empty()) {
    term.args = lists_.emplace_back(compile(expr->args));
    term.operand_type = term.args[0]->type;
  }
  if (is_access(term.op)) term.array = locate(expr);
  if (term.op == Op::Constant) {
    const ir::Constant& constant = expr->constant();
    term.value.scalar = type < Type::F16 ? Scalar{constant.bits}
                                         : convert(Type::F64, type, {.real = constant.real});
  }
  if (term.op == Op::Constant || term.op == Op::Variable) term.time = clock_;
  term.inputs = lists_.emplace_back(term.op == Op::Variable ? Terms{&term} : inputs_of(term));
  return compiled_[expr] = &term;
}

Merger Calculator::compile(const ir::Combiner& combiner) {
  return {compile(combiner.left), compile(combiner.right), compile(combiner.result),
          compile(combiner.identity)};
}

Fold* Calculator::compile(const ir::Reduction& reduction) {
  Fold fold{compile(reduction.combiner),
            {},
            compile(reduction.sources),
            compile(reduction.init),
            compile(reduction.where)};
  for (const auto& [axis, begin, extent] : reduction.domain) {
    fold.loops.push_back({compile(axis), compile(begin), compile(extent)});
  }
  return &folds_.emplace_back(std::move(fold));
}

Calculator::Terms Calculator::inputs_of(const Term& term) {
  Terms inputs;
  if (is_access(term.op)) inputs.push_back(&memory_);
  add_inputs(inputs, term.args);
  if (term.fold == nullptr) return inputs;

  const Fold& fold = *term.fold;
  add_inputs(inputs, fold.merger.result);
  for (Term* parameter : fold.merger.left) std::erase(inputs, parameter);
  for (Term* parameter : fold.merger.right) std::erase(inputs, parameter);
  add_inputs(inputs, fold.sources);
  add_inputs(inputs, Terms{fold.where});
  for (auto loop = fold.loops.rbegin(); loop != fold.loops.rend(); ++loop) {
    std::erase(inputs, loop->axis);
    add_inputs(inputs, Terms{loop->begin, loop->extent});
  }
  add_inputs(inputs, fold.merger.identity);
  add_inputs(inputs, fold.init);
  return inputs;
}

Value Calculator::get(Term* term) {
  if (term->op == Op::Constant || term->op == Op::Variable) return term->value;
  const auto is_newer = [&](const Term* input) { return input->time > term->time; };
  if (term->time == 0 || std::ranges::any_of(term->inputs, is_newer)) {
    term->value = compute(*term);
    term->time = clock_;
  }
  return term->value;
}

std::vector<Value> Calculator::get(const Terms& terms) {
  std::vector<Value> values(terms.size());
  for (size_t at = 0; at < terms.size(); ++at) values[at] = get(terms[at]);
  return values;
}

std::string Calculator::filled_in(const std::string& format, std::span<Term* const> values) {
  std::vector<int64_t> numbers;
  for (Term* value : values) numbers.push_back(get(value).scalar.bits);
  return ir::fill_in(format, numbers);
}

Value Calculator::compute(const Term& term) {
  switch (term.op) {
    case Op::Read:
    case Op::Load:
    case Op::MaskedLoad: return access(term);
    case Op::Select:
    case Op::Blend: return select(term);
    case Op::Reduce: return reduce(term);
    case Op::Fail: fail(filled_in(term.source->message(), term.args), condition_poison_); return {};
    default: break;
  }
  const std::span<Term* const> args = term.args;
  const Value a = get(args[0]);
  if (term.op == Op::Cast) return {convert(term.operand_type, term.type, a.scalar), a.poison};
  if (term.op == Op::Bitcast)
    return {reinterpret(term.operand_type, term.type, a.scalar), a.poison};
  const Value b = term.args.size() == 1 ? a : get(args[1]);
  if (term.op == Op::Fma) {
    const Value c = get(args[2]);
    return {multiply_add(term.type, a.scalar, b.scalar, c.scalar),
            std::max({a.poison, b.poison, c.poison})};
  }
  Value result{apply(term.op, term.operand_type, a.scalar, b.scalar),
               a.poison != 0 ? a.poison : b.poison};
  if (term.type == Type::Bool && (term.op == Op::And || term.op == Op::Or)) {
    // One trusted side can decide alone, as the guard does in `i < n && A[i] > 0`.
    const int64_t decides = term.op == Op::Or ? 1 : 0;
    if (a.poison == 0 && a.scalar.bits == decides) result.poison = 0;
    if (b.poison == 0 && b.scalar.bits == decides) result.poison = 0;
  }
  return result;
}

Value Calculator::select(const Term& term) {
  const std::span<Term* const> args = term.args;
  const Value condition = get(args[0]);
  const bool holds = condition.scalar.bits != 0;
  if (term.op == Op::Blend) get(args[holds ? 2 : 1]);
  if (condition.poison == 0) return get(args[holds ? 1 : 2]);
  const uint32_t outer = std::exchange(condition_poison_, condition.poison);
  const Scalar result = get(args[holds ? 1 : 2]).scalar;
  condition_poison_ = outer;
  return {result, condition.poison};
}

Value Calculator::reduce(const Term& term) {
  const Fold& fold = *term.fold;
  std::vector<Value> total = get(fold.init.empty() ? fold.merger.identity : fold.init);
  for_each_point(fold, [&] { merge(fold.merger, total, get(fold.sources)); });
  return total[ir::component_of(term.source)];
}

void Calculator::merge(const Merger& merger, std::vector<Value>& total,
                       const std::vector<Value>& next) {
  for (size_t at = 0; at < total.size(); ++at) {
    set(merger.left[at], total[at]);
    set(merger.right[at], next[at]);
  }
  for (size_t at = 0; at < total.size(); ++at) total[at] = get(merger.result[at]);
}

void Calculator::for_each_point(const Fold& fold, const std::function<void()>& visit,
                                size_t level) {
  if (level == fold.loops.size()) {
    if (get(fold.where).scalar.bits != 0) visit();
    return;
  }
  const Fold::Loop& loop = fold.loops[level];
  const Scalar begin = get(loop.begin).scalar;
  const int64_t extent = get(loop.extent).scalar.bits;
  const Value outer = loop.axis->value;  // an enclosing reduction may use the same axis
  for (int64_t step = 0; step < extent; ++step) {
    set(loop.axis, {apply(Op::Add, Type::I64, begin, {step})});
    for_each_point(fold, visit, level + 1);
  }
  set(loop.axis, outer);
}

}  // namespace tenter::interpret
