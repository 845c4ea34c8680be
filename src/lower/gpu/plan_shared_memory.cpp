// Leaves the Shared buffers of each launch in one arena, where two overlap if never live at once.
#include <algorithm>

#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using namespace ir;

// Rounded up. A symbolic size stops growing far past any device's limit, so it cannot wrap.
Expr footprint(const Buffer& buffer) {
  constexpr int64_t kFarTooMany = 1 << 22;
  Expr bytes = constant(i64, buffer->dtype.bytes());
  for (const Expr& extent : buffer->shape) {
    bytes = (bytes.as_int() && extent.as_int() ? bytes : minimum(bytes, kFarTooMany)) *
            maximum(extent, 0);
  }
  return ceil_div(bytes, target::kSharedAlignment) * target::kSharedAlignment;
}

class SharedPlanner {
 public:
  Stmt plan(const Stmt& kernel, const arith::Facts& facts) {
    const Stmt body = hoist(kernel);
    Allocate all{{}, body, Arena{constant(i64, 0), {}}};
    Tuple ends;
    for (const Life& life : lives_) {
      Expr offset = constant(i64, 0);
      for (size_t i = 0; i < ends.size(); ++i) {
        if (lives_[i].first <= life.last && life.first <= lives_[i].last)
          offset = maximum(offset, ends[i]);
      }
      if (life.buffer->swizzle_bytes != 0)
        offset = ceil_div(offset, target::kSwizzleAlignment) * target::kSwizzleAlignment;
      ends.push_back(arith::simplify(offset + footprint(life.buffer), facts));
      all.buffers.push_back(life.buffer);
      all.arena->offsets.push_back(arith::simplify(offset, facts));
      all.arena->bytes = maximum(all.arena->bytes, ends.back());
    }
    return make(std::move(all));
  }

 private:
  // From a buffer's first use to its last, counted in statements.
  struct Life {
    Buffer buffer;
    int64_t first = INT64_MAX, last = 0;
    bool is_allocated = false;
  };

  Life& life_of(const Buffer& buffer) {
    const auto found = std::ranges::find(lives_, buffer, &Life::buffer);
    return found != lives_.end() ? *found : lives_.emplace_back(Life{buffer});
  }

  Stmt hoist(const Stmt& stmt) {
    if (const auto* allocate = as<Allocate>(stmt)) {
      std::vector<Buffer> kept, shared;
      for (const Buffer& b : allocate->buffers)
        (b->scope == Scope::Shared ? shared : kept).push_back(b);
      for (const Buffer& buffer : shared) life_of(buffer).is_allocated = true;
      const Stmt body = hoist(allocate->body);
      for (const Buffer& buffer : shared) life_of(buffer).is_allocated = false;
      return make(Allocate{kept, body});
    }
    if (const auto* turn = as<Handover>(stmt)) {  // the loader may be anywhere ahead
      for (const Buffer& ring : turn->rings) life_of(ring) = {ring, 0, INT64_MAX};
      life_of(turn->barriers) = {turn->barriers, 0, INT64_MAX};
    }
    const int64_t begin = ++now_;
    Stmt result = map_children(stmt, [&](const Stmt& child) { return hoist(child); });
    if (as<Block>(stmt) != nullptr || as<Produce>(stmt) != nullptr) return result;
    // A buffer that outlives a loop may carry values from any iteration to the next.
    const Accesses touched = accesses(stmt);
    for (Life& life : lives_) {
      const auto uses = std::ranges::count(touched.read, life.buffer) +
                        std::ranges::count(touched.written, life.buffer);
      if (!life.is_allocated || uses == 0) continue;
      life.first = std::min(life.first, begin);
      life.last = std::max(life.last, now_);
    }
    return result;
  }

  std::vector<Life> lives_;
  int64_t now_ = 0;
};

}  // namespace

Function plan_shared_memory(const Function& function, const Machine& /*machine*/) {
  const arith::Facts facts = facts_of(function);
  const auto plan = [&](const Stmt& kernel) { return SharedPlanner().plan(kernel, facts); };
  return with_body(function, rewrite(function->body, [&](const Stmt& stmt) {
                     return as<Launch>(stmt) != nullptr ? map_children(stmt, plan) : stmt;
                   }));
}

}  // namespace tenter::lowering
