// Equality and hashing up to the names of bound variables, by way of a canonical form.
#include <fmt/core.h>

#include <bit>
#include <boost/container_hash/hash.hpp>
#include <map>

#include "ir/reduction.h"
#include "ir/walk.h"

namespace tenter {

using ir::Op;

namespace {

// Gives each bound variable a stand-in that depends only on its place. A reduction is deeper than
// any inside it, so its depth keeps their axes apart.
Tuple canonical(const Tuple& roots) {
  std::map<std::string, Axis> stand_ins;
  return ir::rewrite(roots, [&](const Expr& e) {
    if (e->op != Op::Reduce) return ir::typed(e);
    ir::Reduction reduction = ir::reduction_of(e);
    std::vector<Axis> axes;
    for (size_t at = 0; at < reduction.domain.size(); ++at) {
      const std::string place = fmt::format("{}.{}", e->depth, at);
      axes.push_back(stand_ins.try_emplace(place, ir::make_axis(place, 0, 0)).first->second);
    }
    std::vector<DType> dtypes;
    for (const Expr& source : reduction.sources) dtypes.push_back(source.dtype());
    ir::Combiner blank = ir::blank_combiner(dtypes);
    blank.result = reduction.combiner(Tuple(blank.left.begin(), blank.left.end()),
                                      Tuple(blank.right.begin(), blank.right.end()));
    blank.identity = reduction.combiner.identity;
    reduction.combiner = blank;
    return ir::make_reduce(ir::rebind(reduction, {}, axes))[ir::component_of(e)];
  });
}

// Adds what a node holds beside its arguments, leaving out serials, which differ from run to run.
void add_payload(size_t& hash, const Expr& e) {
  const auto add = [&](const auto& part) { boost::hash_combine(hash, part); };
  const auto add_shape = [&](const Shape& shape) {
    for (const Expr& extent : shape) add(structural_hash(extent));
  };
  switch (e->op) {
    case Op::Constant:
      add(e->constant().bits);
      return add(std::bit_cast<uint64_t>(e->constant().real));
    case Op::Variable: return add(e->variable().name);
    case Op::Read: return add_shape(e->tensor().shape());
    case Op::Load:
    case Op::MaskedLoad: return add_shape(e->buffer().shape());
    case Op::Reduce: return add(ir::component_of(e));
    case Op::Fail: return add(e->message());
    default: return;
  }
}

}  // namespace

bool structurally_equal(const Expr& a, const Expr& b) {
  const Tuple both = canonical({a, b});
  return both[0].same_as(both[1]);
}

uint64_t structural_hash(const Expr& expr) {
  ir::ExprMap<size_t> hashes;
  size_t hash = 0;
  for (const Expr& e : ir::post_order(canonical({expr}))) {
    hash = static_cast<size_t>(e->op);
    boost::hash_combine(hash, e.dtype().name());
    add_payload(hash, e);
    for (const Expr& arg : e->args) boost::hash_combine(hash, hashes.at(arg));
    hashes.emplace(e, hash);
  }
  return hash;
}

}  // namespace tenter
