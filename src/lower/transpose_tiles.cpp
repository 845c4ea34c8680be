// Leaves the accesses of an unrolled tile that are far apart along the lanes, but side by side in
// each lane, in one copy to or from registers of their own. The back end does such a copy with
// whole vectors and shuffles.
//
//   vectorize i: B[i] = A[i * n]             vectorize i: t[0, i], t[1, i] = A[i * n], A[i * n + 1]
//   vectorize i: C[i] = A[i * n + 1]    =>   vectorize i: B[i] = t[0, i]
//                                            vectorize i: C[i] = t[1, i]
#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "ir/arith/facts.h"
#include "ir/arith/linear.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Stmt;

// A copy's columns should fit in the registers, and its lanes in one of the back end's vectors.
constexpr int64_t kMostColumns = 16, kWidestCopy = 128;

// The Store of a vector loop that holds nothing else.
const ir::Store* unguarded_store(const Stmt& stmt) {
  const auto* loop = ir::as<ir::For>(stmt);
  if (loop == nullptr || loop->kind != ir::LoopKind::Vector || loop->extent.as_int() > kWidestCopy)
    return nullptr;
  const auto* store = ir::as<ir::Store>(loop->body);
  return store != nullptr && !store->atomic ? store : nullptr;
}

bool have_same_lanes(const Stmt& a, const Stmt& b) {
  return unguarded_store(a) != nullptr && unguarded_store(b) != nullptr &&
         ir::as<ir::For>(a)->variable.same_as(ir::as<ir::For>(b)->variable) &&
         ir::as<ir::For>(a)->extent.same_as(ir::as<ir::For>(b)->extent);
}

// The unrolled steps of a scan are stages of one vector each. If `stmt` is one, and as wide as
// `stores`, this adds a loop in their lanes for each of its Stores.
bool add_vector_stage(const Stmt& stmt, std::vector<Stmt>& stores) {
  const auto* produce = ir::as<ir::Produce>(stmt);
  const auto* loop = produce != nullptr ? ir::as<ir::For>(produce->body) : nullptr;
  if (loop == nullptr) return false;
  const Var lane = stores.empty() ? loop->variable : ir::as<ir::For>(stores[0])->variable;
  std::vector<Stmt> own;
  for (const Stmt& part : ir::statements_of(loop->body)) {
    if (loop->kind != ir::LoopKind::Vector || ir::as<ir::Store>(part) == nullptr) return false;
    const Stmt store = ir::substitute(part, {{loop->variable, lane}});
    own.push_back(ir::make(ir::For{lane, loop->extent, store, loop->kind}));
    if (!have_same_lanes(own.back(), stores.empty() ? own[0] : stores[0])) return false;
  }
  stores.insert(stores.end(), own.begin(), own.end());
  return !own.empty();
}

// An element that each lane reads or writes, as a Load, and the statement that first does so.
struct Column {
  Expr element;
  size_t statement;
};
using Columns = std::vector<Column>;

// Consecutive statements that are each a Store in the same lanes.
class TileTransposer {
 public:
  explicit TileTransposer(std::span<const Stmt> statements)
      : statements_(statements),
        lane_(ir::as<ir::For>(statements[0])->variable),
        lanes_(*ir::as<ir::For>(statements[0])->extent.as_int()),
        before_(statements.size()),
        after_(statements.size()) {}

  // `original` does what the statements do, and serves wherever they cannot be transposed.
  Stmt transposed(const Stmt& original, const arith::Facts& facts) {
    collect();
    const std::vector<Columns> loaded = side_by_side(reads_), stored = side_by_side(writes_);
    for (const Columns& columns : loaded) {
      if (may_reorder(columns[0].element->buffer())) load_together(columns);
    }
    for (const Columns& columns : stored) {
      if (may_reorder(columns[0].element->buffer())) store_together(columns);
    }
    if (registers_.empty()) return original;

    std::vector<Stmt> all;
    for (size_t at = 0; at < statements_.size(); ++at) {
      all.insert(all.end(), before_[at].begin(), before_[at].end());
      all.push_back(through_registers(*unguarded_store(statements_[at])));
      all.insert(all.end(), after_[at].begin(), after_[at].end());
    }
    std::erase_if(needs_, [&](const Expr& need) { return facts.proves(need); });
    const Stmt staged = ir::make(ir::Allocate{registers_, ir::sequence(all)});
    return ir::make(ir::If{ir::all_of(needs_), staged, original});
  }

 private:
  void collect() {
    for (size_t at = 0; at < statements_.size(); ++at) {
      const ir::Store& store = *unguarded_store(statements_[at]);
      ir::ExprSet own;
      for (const ir::Write& write : store.writes) {
        writes_.push_back({ir::load(write.buffer, write.indices), at});
        own.insert(writes_.back().element);
        written_[write.buffer].push_back(writes_.back().element);
      }
      ir::visit(ir::expressions(ir::as<ir::For>(statements_[at])->body), [&](const Expr& e) {
        if (e->op == ir::Op::Load) reads_.push_back({e, at});
        if ((e->op == ir::Op::Load || e->op == ir::Op::MaskedLoad) && !own.contains(e))
          read_elsewhere_.insert(e->buffer());
        return e->reads_memory();
      });
    }
  }

  std::optional<arith::Affine> along_lanes(const Expr& element) const {
    if (element->args.size() != 1 || element->args[0].dtype() != i64) return {};
    if (!element->args[0]->is_pure()) return {};
    return arith::affine_in(element->args[0], lane_);
  }

  // The sets of two or more of `accesses` that a copy can move together, each in order of address.
  std::vector<Columns> side_by_side(const Columns& accesses) const {
    struct Row {
      int64_t most_columns;
      std::map<int64_t, Column> by_offset = {};
    };
    std::vector<Row> rows;
    ir::ExprMap<size_t> row_of;
    for (const Column& column : accesses) {
      const auto affine = along_lanes(column.element);
      if (!affine) continue;
      // Past its stride, a lane's columns would be the next lane's.
      const int64_t stride = affine->stride.as_int().value_or(kMostColumns);
      const int64_t most = std::abs(std::clamp(stride, -kMostColumns, kMostColumns));
      if (most < 2) continue;
      arith::Linear start = arith::linear(column.element->args[0]);
      const int64_t offset = std::exchange(start.constant, 0);
      const Expr key = ir::load(column.element->buffer(), {arith::to_expr(start)});
      const auto [place, is_new] = row_of.try_emplace(key, rows.size());
      if (is_new) rows.push_back({most});
      rows[place->second].by_offset.try_emplace(offset, column);
    }
    std::vector<Columns> sets;
    for (const Row& row : rows) {
      std::optional<int64_t> last;
      for (const auto& [offset, column] : row.by_offset) {
        if (!last || *last != offset - 1 || std::ssize(sets.back()) == row.most_columns)
          sets.emplace_back();
        sets.back().push_back(column);
        last = offset;
      }
    }
    std::erase_if(sets, [](const Columns& columns) { return columns.size() < 2; });
    return sets;
  }

  // Whether the buffer's loads may come earlier and its stores later.
  bool may_reorder(const ir::Buffer& buffer) {
    if (!written_.contains(buffer)) return true;
    const auto [known, is_new] = may_reorder_.try_emplace(buffer, false);
    if (is_new) known->second = !read_elsewhere_.contains(buffer) && differ(written_.at(buffer));
    return known->second;
  }

  // Whether no two lanes of `elements` meet. A symbolic stride must exceed the columns' reach.
  bool differ(const Tuple& elements) {
    const auto first = along_lanes(elements[0]);
    if (!first) return false;
    const arith::Linear stride = arith::linear(first->stride), origin = arith::linear(first->rest);
    std::set<std::pair<int64_t, int64_t>> places;  // a column and a row
    for (const Expr& element : elements) {
      const auto affine = along_lanes(element);
      if (!affine || !affine->stride.same_as(first->stride)) return false;
      arith::Linear offset = add(arith::linear(affine->rest), origin, -1);
      int64_t row = 0;
      if (!stride.terms.empty()) {
        row = coefficient_of(offset, stride.terms[0].atom) / stride.terms[0].coefficient;
        offset = add(offset, stride, -row);
      }
      if (!offset.terms.empty() || offset.wrapped) return false;
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        const auto place = stride.terms.empty() ? std::pair(add(offset, stride, lane).constant, row)
                                                : std::pair(offset.constant, row + lane);
        if (!places.insert(place).second) return false;
      }
    }
    if (!stride.terms.empty())
      needs_.push_back(first->stride > places.rbegin()->first - places.begin()->first);
    return true;
  }

  // Gives each column a vector's worth of registers, and notes it in `places`.
  void make_registers(const Columns& columns, ir::ExprMap<Expr>& places) {
    const ir::Buffer& buffer = columns[0].element->buffer();
    const Shape shape{ir::constant(i64, std::ssize(columns) * lanes_)};
    registers_.push_back(
        ir::make_buffer({buffer.name() + ".columns", shape, buffer.dtype(), Scope::Local}));
    for (int64_t c = 0; c < std::ssize(columns); ++c)
      places.emplace(columns[c].element, ir::load(registers_.back(), {lane_ + c * lanes_}));
  }

  void load_together(const Columns& columns) {
    make_registers(columns, loaded_);
    ir::Store copy;
    for (const Column& column : columns)
      copy.writes.push_back(write_of(loaded_.at(column.element), column.element));
    before_[std::ranges::min(columns, {}, &Column::statement).statement].push_back(in_lanes(copy));
  }

  void store_together(const Columns& columns) {
    make_registers(columns, stored_);
    ir::Store copy;
    for (const Column& column : columns)
      copy.writes.push_back(write_of(column.element, stored_.at(column.element)));
    after_[std::ranges::max(columns, {}, &Column::statement).statement].push_back(in_lanes(copy));
  }

  Stmt through_registers(ir::Store store) const {
    for (ir::Write& write : store.writes) {
      const auto place = stored_.find(ir::load(write.buffer, write.indices));
      if (place != stored_.end()) write = write_of(place->second, write.value);
      write.value = ir::rewrite(
          write.value, [&](const Expr& e) { return loaded_.contains(e) ? loaded_.at(e) : e; });
    }
    return in_lanes(store);
  }

  static ir::Write write_of(const Expr& element, const Expr& value) {
    return {element->buffer(), element->args, value};
  }

  Stmt in_lanes(const ir::Store& store) const {
    return ir::make(
        ir::For{lane_, ir::constant(i64, lanes_), ir::make(store), ir::LoopKind::Vector});
  }

  std::span<const Stmt> statements_;
  Var lane_;
  int64_t lanes_;
  Columns reads_, writes_;
  std::unordered_map<ir::Buffer, Tuple> written_;
  std::unordered_set<ir::Buffer> read_elsewhere_;  // than at the element that the reader writes
  std::unordered_map<ir::Buffer, bool> may_reorder_;
  Tuple needs_;
  std::vector<ir::Buffer> registers_;
  ir::ExprMap<Expr> loaded_, stored_;
  std::vector<std::vector<Stmt>> before_, after_;
};

Stmt with_transposes(const Stmt& stmt, const arith::Facts& facts) {
  // The statements of an arena stay apart, since its buffers share memory between them.
  const auto* allocate = ir::as<ir::Allocate>(stmt);
  if (allocate != nullptr && allocate->arena && ir::as<ir::Block>(allocate->body)) {
    return ir::map_children(
        stmt, [&](const Stmt& body) { return arith::map_children(body, facts, with_transposes); });
  }
  const auto* block = ir::as<ir::Block>(stmt);
  if (unguarded_store(stmt) != nullptr) return TileTransposer({&stmt, 1}).transposed(stmt, facts);
  if (block == nullptr) return arith::map_children(stmt, facts, with_transposes);

  std::vector<Stmt> statements;
  for (std::span<const Stmt> rest = block->statements; !rest.empty();) {
    std::vector<Stmt> stores;
    size_t count = 0;
    while (count < rest.size() && add_vector_stage(rest[count], stores)) ++count;
    if (count < 2) {
      count = 1;
      while (count < rest.size() && have_same_lanes(rest[0], rest[count])) ++count;
      stores.assign(rest.begin(), rest.begin() + static_cast<ptrdiff_t>(count));
    }
    const Stmt original =
        ir::sequence({rest.begin(), rest.begin() + static_cast<ptrdiff_t>(count)});
    statements.push_back(count == 1 ? with_transposes(rest[0], facts)
                                    : TileTransposer(stores).transposed(original, facts));
    rest = rest.subspan(count);
  }
  return ir::sequence(std::move(statements));
}

}  // namespace

Function transpose_tiles(const Function& function, const Machine& /*machine*/) {
  return ir::with_body(function, with_transposes(function->body, facts_of(function)));
}

}  // namespace tenter::lowering
