// The table that makes equal expressions one node.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <boost/container_hash/hash.hpp>
#include <mutex>

#include "ir/lifetime.h"
#include "ir/limits.h"
#include "ir/node.h"
#include "ir/operation.h"
#include "ir/stmt.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

// The numbers that tell payloads of one kind apart. A float counts by its bits.
using Key = std::array<uint64_t, 4>;
struct KeyOf {
  Key operator()(const Constant& c) const {
    return {static_cast<uint64_t>(c.bits), std::bit_cast<uint64_t>(c.real), c.is_literal};
  }
  Key operator()(const Variable& variable) const { return {variable.serial}; }
  Key operator()(const Tensor& tensor) const { return {tensor->serial, result_index(tensor)}; }
  Key operator()(const Buffer& buffer) const { return {buffer->serial}; }
  Key operator()(const ReduceLayout& r) const { return {r.axes, r.width, r.component, r.has_init}; }
  Key operator()(const std::string& message) const { return {std::hash<std::string>()(message)}; }
  Key operator()(std::monostate) const { return {}; }
};

bool has_same_parts(const Node& a, const Node& b) {
  return a.op == b.op && a.dtype == b.dtype &&
         std::equal(a.args.begin(), a.args.end(), b.args.begin(), b.args.end(), ByIdentity()) &&
         std::visit(KeyOf(), a.payload) == std::visit(KeyOf(), b.payload) &&
         (a.op != Op::Fail || a.message() == b.message());
}

// Fills in what a node caches about itself and everything under it.
void summarize(Node& node) {
  node.hash = static_cast<size_t>(node.op) << 16 | static_cast<size_t>(node.dtype.kind()) << 8 |
              static_cast<size_t>(node.dtype.bits());
  for (uint64_t part : std::visit(KeyOf(), node.payload)) boost::hash_combine(node.hash, part);
  node.depth = 1;
  static_assert(static_cast<int>(Op::Bitcast) < 64, "ops_below needs a bit for the last Op");
  node.ops_below = uint64_t{1} << static_cast<int>(node.op);
  node.variables_below = node.op == Op::Variable ? uint64_t{1} << node.variable().serial % 64 : 0;
  for (const Expr& arg : node.args) {
    boost::hash_combine(node.hash, arg->hash);
    node.depth = std::max(node.depth, arg->depth + 1);
    node.ops_below |= arg->ops_below;
    node.variables_below |= arg->variables_below;
  }
}

// A part of the table. There are many, so that threads that compile at once seldom meet.
class alignas(64) Table {
 public:
  static Table& of(const Node& node) { return all()[node.hash % kParts]; }

  std::shared_ptr<const Node> find_or_add(Node& wanted) {
    const std::lock_guard lock(mutex_);
    for (auto [at, end] = entries_.equal_range(wanted.hash); at != end; ++at) {
      if (!has_same_parts(*at->second.node, wanted)) continue;
      if (auto alive = at->second.owner.lock()) return alive;
    }
    std::shared_ptr<const Node> added(new Node(std::move(wanted)), [](const Node* dead) {
      of(*dead).remove(dead);
      delete_in_turn(dead);
    });
    entries_.emplace(added->hash, Entry{added.get(), added});
    return added;
  }

 private:
  // `node` stays readable after `owner` expires, until the entry is removed.
  struct Entry {
    const Node* node;
    std::weak_ptr<const Node> owner;
  };

  static constexpr size_t kParts = 61;

  static std::array<Table, kParts>& all() {
    static std::array<Table, kParts> parts;
    // A forked child must not inherit a lock from a thread that it does not have.
    static constexpr auto kLock = [] {
      for (Table& part : parts) part.mutex_.lock();
    };
    static constexpr auto kUnlock = [] {
      for (Table& part : parts) part.mutex_.unlock();
    };
    [[maybe_unused]] static const int registered = pthread_atfork(kLock, kUnlock, kUnlock);
    return parts;
  }

  void remove(const Node* node) {
    const std::lock_guard lock(mutex_);
    auto at = entries_.equal_range(node->hash).first;
    while (at->second.node != node) ++at;
    entries_.erase(at);
  }

  std::mutex mutex_;
  std::unordered_multimap<size_t, Entry> entries_;
};

}  // namespace

Expr intern(Op op, DType dtype, std::vector<Expr> args, Payload payload) {
  Node node{op, dtype, std::move(args), std::move(payload)};
  summarize(node);
  if (node.depth > kMaxDepth) {
    refuse<DefinitionError>(
        "an expression nests more than {} operations deep. Use a reduction for a long chain, or "
        "compute part of it as a tensor of its own and do not inline that.",
        kMaxDepth);
  }
  return Expr(Table::of(node).find_or_add(node));
}

}  // namespace tenter::ir
