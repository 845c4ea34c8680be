// Leaves a barrier between any two accesses to the same shared memory of which one writes, unless
// both belong to the stage that computes it. Each barrier stands as late and as far out as it can.
// A scan that runs in one block shares the Global buffers of its inner stages likewise.
#include <algorithm>

#include "ir/arith/facts.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using namespace ir;

struct Touch {
  Buffer buffer;
  bool writes;
  bool operator==(const Touch&) const = default;
};
using Touches = std::vector<Touch>;

void add(Touches& all, const Touches& more) {
  for (const Touch& touch : more) {
    if (std::ranges::count(all, touch) == 0) all.push_back(touch);
  }
}

// A statement with its own barriers in place, as its neighbours see it.
struct Summary {
  Stmt stmt;
  Touches first = {}, last = {};  // before its first barrier, and after its last
  bool waits = false;             // every path through it has a barrier
};

class Placer {
 public:
  explicit Placer(const arith::Facts& facts) : facts_(facts) {}

  Summary place(const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->kind != LoopKind::Vector) return place_in_loop(stmt, *loop);
    if (as<Block>(stmt) != nullptr) return join(separate(place_each(stmt), {}));
    if (as<Barrier>(stmt) != nullptr) return {.stmt = stmt, .waits = true};
    if (const auto* turn = as<Handover>(stmt)) return place_in_turn(*turn);
    // The buffers of one statement, in lanes or not, are live together, so they do not overlap.
    if (loop != nullptr || children(stmt).empty()) return {stmt, touches(stmt), touches(stmt)};

    if (const auto* allocate = as<Allocate>(stmt)) note_places(*allocate);
    const auto* produce = as<Produce>(stmt);
    const size_t outer = owned_.size();
    for (const Buffer& result : produce != nullptr ? produce->results : std::vector<Buffer>()) {
      if (outer > 0 && result->scope == Scope::Global) inner_globals_.insert(result);
      owned_.push_back(result);
    }
    Summary whole{stmt, evaluated(stmt), {}, true};
    whole.stmt = map_children(stmt, [&](const Stmt& child) {
      const Summary part = after(evaluated(stmt), place(child));
      add(whole.first, part.first);
      add(whole.last, part.last);
      whole.waits = whole.waits && part.waits;
      return part.stmt;
    });
    owned_.erase(owned_.begin() + static_cast<ptrdiff_t>(outer), owned_.end());
    return whole;
  }

  // A persistent block goes on to another point of the grid, as if in a loop.
  Stmt place_in_launch(const Stmt& launch) {
    const Summary once = place(launch);
    if (!as<Launch>(launch)->persistence || !races(once.last, once.first)) return once.stmt;
    return map_children(once.stmt, [](const Stmt& arena) {
      return map_children(arena,
                          [](const Stmt& body) { return sequence({body, make(Barrier{})}); });
    });
  }

 private:
  struct Place {
    Expr begin, end;
  };

  bool is_shared(const Buffer& buffer) const {
    return buffer->scope == Scope::Shared || inner_globals_.contains(buffer);
  }

  Touches touches(const Stmt& stmt) const {
    const Accesses all = accesses(stmt);
    Touches shared;
    for (const bool writes : {false, true}) {
      for (const Buffer& buffer : writes ? all.written : all.read) {
        if (is_shared(buffer)) shared.push_back({buffer, writes});
      }
    }
    return shared;
  }

  // What a loop's extent or a branch's condition reads.
  Touches evaluated(const Stmt& stmt) const {
    Touches shared;
    for (const Expr& e : find_all(expressions(stmt), Op::Load)) {
      if (is_shared(e->buffer())) add(shared, {{e->buffer(), false}});
    }
    return shared;
  }

  void note_places(const Allocate& allocate) {
    for (size_t i = 0; allocate.arena && i < allocate.buffers.size(); ++i) {
      const Buffer& buffer = allocate.buffers[i];
      const Expr& offset = allocate.arena->offsets[i];
      const Expr bytes = product(buffer->shape) * buffer->dtype.bytes();
      places_.insert_or_assign(buffer, Place{offset, offset + bytes});
    }
  }

  bool may_race(const Touch& a, const Touch& b) const {
    if (!a.writes && !b.writes) return false;
    if (a.buffer == b.buffer) return std::ranges::count(owned_, a.buffer) == 0;
    if (a.buffer->scope == Scope::Global || b.buffer->scope == Scope::Global) return false;
    const Place &p = places_.at(a.buffer), &q = places_.at(b.buffer);
    return !facts_.proves(p.end <= q.begin) && !facts_.proves(q.end <= p.begin);
  }

  bool races(const Touches& earlier, const Touches& later) const {
    return std::ranges::any_of(earlier, [&](const Touch& a) {
      return std::ranges::any_of(later, [&](const Touch& b) { return may_race(a, b); });
    });
  }

  // The turn itself orders the loader's writes.
  Summary place_in_turn(Handover turn) {
    Summary whole = place(turn.use);
    turn.use = whole.stmt;
    whole.stmt = make(std::move(turn));
    return whole;
  }

  std::vector<Summary> place_each(const Stmt& body) {
    std::vector<Summary> parts;
    for (const Stmt& child : statements_of(body)) parts.push_back(place(child));
    return parts;
  }

  // `parts`, with the barriers that they need when they follow `pending`.
  std::vector<Summary> separate(const std::vector<Summary>& parts, Touches pending) const {
    std::vector<Summary> result;
    for (const Summary& part : parts) {
      const bool must_wait = races(pending, part.first);
      if (must_wait) result.push_back({.stmt = make(Barrier{}), .waits = true});
      if (must_wait || part.waits) pending.clear();
      add(pending, part.last);
      result.push_back(part);
    }
    return result;
  }

  static Summary join(const std::vector<Summary>& parts) {
    Summary whole{nothing()};
    std::vector<Stmt> statements;
    for (const Summary& part : parts) {
      if (!whole.waits) add(whole.first, part.first);
      if (part.waits) whole.last.clear();
      add(whole.last, part.last);
      whole.waits = whole.waits || part.waits;
      statements.push_back(part.stmt);
    }
    whole.stmt = sequence(statements);
    return whole;
  }

  Summary after(const Touches& reads, const Summary& body) const {
    return join(separate({{nothing(), reads, reads}, body}, {}));
  }

  Summary place_in_loop(const Stmt& stmt, For loop) {
    const std::vector<Summary> once = separate(place_each(loop.body), {});
    Summary whole = after(evaluated(stmt), join(separate(once, join(once).last)));
    if (!facts_.proves(loop.extent >= 1)) {
      whole.waits = false;
      add(whole.last, evaluated(stmt));
    }
    loop.body = whole.stmt;
    whole.stmt = make(std::move(loop));
    return whole;
  }

  const arith::Facts& facts_;
  std::unordered_map<Buffer, Place> places_;
  std::unordered_set<Buffer> inner_globals_;
  std::vector<Buffer> owned_;  // the results of the enclosing stages: one thread has each element
};

}  // namespace

Function place_barriers(const Function& function, const Machine& /*machine*/) {
  const arith::Facts facts = facts_of(function);
  const auto place = [&](const Stmt& stmt) {
    const auto* launch = as<Launch>(stmt);
    if (launch == nullptr || target::thread_count(launch->threads) == 1) return stmt;
    return Placer(facts).place_in_launch(stmt);
  };
  return with_body(function, rewrite(function->body, place));
}

}  // namespace tenter::lowering
