// Arithmetic on normal forms, and the way to them from expressions and back.
#include "ir/arith/linear.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "ir/stmt.h"
#include "ir/walk.h"

namespace tenter::arith {
namespace {

using ir::Op;

// A larger sum or product stays one opaque atom, which keeps the work linear in a DAG's size.
constexpr size_t kMaxTerms = 48;
constexpr size_t kMaxFactors = 16;

/// Where an atom sorts: by the age of its leftmost variable, with sizes after loop variables.
std::pair<int, uint64_t> sort_key(const Expr& atom) {
  const Expr* e = &atom;
  for (int step = 0; step < 16 && (*e)->op != Op::Variable; ++step) {
    const auto& args = (*e)->args;
    auto next = std::find_if(args.begin(), args.end(), [](auto& a) { return a->variables_below; });
    if (next == args.end()) break;
    e = &*next;
  }
  if ((*e)->op != Op::Variable) return {2, 0};
  return {(*e)->variable().is_size, (*e)->variable().serial};
}

/// An order by structure, for atoms with one key.
bool simpler(const Expr& a, const Expr& b) {
  if (a->op != b->op || a->depth != b->depth) {
    return std::tie(a->op, a->depth) < std::tie(b->op, b->depth);
  }
  if (a->op == Op::Constant) return a->constant().bits < b->constant().bits;
  if (a->op == Op::Variable) return a->variable().serial < b->variable().serial;
  auto [x, y] = std::mismatch(a->args.begin(), a->args.end(), b->args.begin(), b->args.end(),
                              ir::ByIdentity{});
  if (x != a->args.end() && y != b->args.end()) return simpler(*x, *y);
  if (a->op == Op::Read) return a->tensor().name() < b->tensor().name();
  return a->op == Op::Load && a->buffer()->name < b->buffer()->name;
}

bool precedes(const Expr& a, const Expr& b) {
  const auto x = sort_key(a), y = sort_key(b);
  return x != y ? x < y : simpler(a, b);
}

/// Adds `a * b` to `total`, modulo 2^64.
void accumulate(int64_t& total, int64_t a, int64_t b, bool& wrapped) {
  int64_t product = 0;
  wrapped |= __builtin_mul_overflow(a, b, &product);
  wrapped |= __builtin_add_overflow(total, product, &total);
  wrapped |= total == INT64_MIN;  // it has no negation
}

void add_term(Linear& form, const Expr& atom, int64_t a, int64_t b) {
  auto& terms = form.terms;
  auto at = std::find_if(terms.begin(), terms.end(), [&](auto& t) { return t.atom.same_as(atom); });
  if (at == terms.end()) {
    while (at != terms.begin() && precedes(atom, at[-1].atom)) --at;
    at = terms.insert(at, {atom, 0});
  }
  accumulate(at->coefficient, a, b, form.wrapped);
  if (at->coefficient == 0) terms.erase(at);
}

Expr product_of(std::vector<Expr> atoms) {
  std::sort(atoms.begin(), atoms.end(), precedes);
  Expr product = atoms[0];
  for (size_t i = 1; i < atoms.size(); ++i) product = ir::make(Op::Mul, i64, {product, atoms[i]});
  return product;
}

std::optional<Linear> expand(const Expr& e, ir::ExprMap<Linear>& memo) {
  auto arg = [&](size_t i) -> const Linear& { return linear(e->args[i], memo); };
  switch (e->op) {
    case Op::Constant: return Linear{{}, e->constant().bits};
    case Op::Neg: return scaled(arg(0), -1);
    case Op::Add: return add(arg(0), arg(1));
    case Op::Sub: return add(arg(0), arg(1), -1);
    case Op::Mul: return multiply(arg(0), arg(1));
    default: return {};
  }
}

int64_t negated(int64_t value) { return static_cast<int64_t>(-static_cast<uint64_t>(value)); }

}  // namespace

Linear add(Linear a, const Linear& b, int64_t scale) {
  a.wrapped |= b.wrapped;
  accumulate(a.constant, b.constant, scale, a.wrapped);
  for (const Term& term : b.terms) add_term(a, term.atom, term.coefficient, scale);
  return a;
}

std::optional<Linear> multiply(const Linear& a, const Linear& b) {
  if (a.terms.size() * b.terms.size() > kMaxTerms) return {};
  Linear product = scaled(a, b.constant);
  product.wrapped |= b.wrapped;
  for (const Term& y : b.terms) {
    add_term(product, y.atom, y.coefficient, a.constant);
    for (const Term& x : a.terms) {
      std::vector<Expr> atoms = factors(x.atom);
      for (const Expr& atom : factors(y.atom)) atoms.push_back(atom);
      if (atoms.size() > kMaxFactors) return {};
      add_term(product, product_of(std::move(atoms)), x.coefficient, y.coefficient);
    }
  }
  return product;
}

int64_t coefficient_of(const Linear& form, const Expr& atom) {
  for (const Term& term : form.terms) {
    if (term.atom.same_as(atom)) return term.coefficient;
  }
  return 0;
}

int64_t common_factor(const Linear& form) {
  int64_t factor = 0;
  for (const Term& term : form.terms) {
    if (term.coefficient == INT64_MIN) return 1;
    factor = std::gcd(factor, term.coefficient);
  }
  return std::max<int64_t>(factor, 1);
}

std::vector<Expr> factors(const Expr& atom) {
  std::vector<Expr> atoms;
  const Expr* rest = &atom;
  for (; (*rest)->op == Op::Mul && atoms.size() < kMaxFactors; rest = &(*rest)->args[0]) {
    atoms.push_back((*rest)->args[1]);
  }
  atoms.push_back(*rest);
  std::reverse(atoms.begin(), atoms.end());
  return atoms;
}

std::optional<Linear> exact_quotient(const Term& term, const Term& by) {
  if (term.coefficient == INT64_MIN || term.coefficient % by.coefficient != 0) return {};
  std::vector<Expr> rest = factors(term.atom);
  for (const Expr& factor : factors(by.atom)) {
    auto at = std::find_if(rest.begin(), rest.end(), [&](auto& e) { return e.same_as(factor); });
    if (at == rest.end()) return {};
    rest.erase(at);
  }
  const int64_t multiple = term.coefficient / by.coefficient;
  return rest.empty() ? Linear{{}, multiple} : Linear{{{product_of(std::move(rest)), multiple}}};
}

const Linear& linear(const Expr& index, ir::ExprMap<Linear>& memo) {
  if (auto found = memo.find(index); found != memo.end()) return found->second;
  std::optional<Linear> form = expand(index, memo);
  if (!form || form->terms.size() > kMaxTerms) form = atom_form(index);
  form->wrapped = false;  // the expression wraps in the same way
  return memo.emplace(index, std::move(*form)).first->second;
}

Linear linear(const Expr& index) {
  ir::ExprMap<Linear> memo;
  return linear(index, memo);
}

Expr to_expr(const Linear& form) {
  std::optional<Expr> sum;
  auto append = [&](const std::optional<Expr>& atom, int64_t multiple) {
    const bool subtract =
        multiple < 0 && multiple != INT64_MIN && (sum || (atom && multiple == -1));
    if (subtract) multiple = negated(multiple);
    Expr part = atom && multiple == 1 ? *atom : ir::constant(i64, multiple);
    if (atom && multiple != 1) part = ir::make(Op::Mul, i64, {*atom, part});
    if (sum) {
      sum = ir::make(subtract ? Op::Sub : Op::Add, i64, {*sum, part});
    } else {
      sum = subtract ? ir::make(Op::Neg, i64, {part}) : part;
    }
  };
  // Something positive leads: `n - i` and `5 - i`.
  const auto& terms = form.terms;
  auto lead = std::find_if(terms.begin(), terms.end(), [](auto& t) { return t.coefficient > 0; });
  const bool constant_leads = terms.empty() || (lead == terms.end() && form.constant > 0);
  if (constant_leads) append({}, form.constant);
  if (lead != terms.end()) append(lead->atom, lead->coefficient);
  for (auto term = terms.begin(); term != terms.end(); ++term) {
    if (term != lead) append(term->atom, term->coefficient);
  }
  if (!constant_leads && form.constant != 0) append({}, form.constant);
  return *sum;
}

std::optional<Affine> affine_in(const Expr& index, const Expr& variable) {
  if (!ir::uses(index, variable)) return Affine{ir::constant(i64, 0), index};
  if (index.dtype() != i64) return {};
  const Linear form = linear(index);
  Linear stride, rest{{}, form.constant};
  for (const Term& term : form.terms) {
    if (!ir::uses(term.atom, variable)) {
      rest.terms.push_back(term);
      continue;
    }
    const std::optional<Linear> multiple = exact_quotient(term, {variable, 1});
    if (!multiple || ir::uses(to_expr(*multiple), variable)) return {};
    stride = add(std::move(stride), *multiple);
  }
  return Affine{to_expr(stride), to_expr(rest)};
}

}  // namespace tenter::arith
