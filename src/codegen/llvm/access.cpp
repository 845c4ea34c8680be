// Loads and stores of one element for each lane, by the cheapest means that their addresses allow.
#include "codegen/llvm/access.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "codegen/llvm/shuffles.h"

namespace tenter::codegen {
namespace {

// Wide loads and a shuffle beat loads by lane up to this many elements read for each one used.
constexpr uint64_t kMaxSpread = 4;

Value tagged(Value instruction, const Access& access) {
  set_metadata(instruction, "tbaa", access.alias_tag);
  return instruction;
}

Value zero_of(const Access& access, unsigned lanes = 0) {
  return {access.pointer.builder, LLVMConstNull(with_lanes(access.element, lanes))};
}

Value address(const Access& access, int64_t offset) {
  return advance(access.pointer, access.element, access.pointer.builder->integer(offset));
}

unsigned lanes_of(const Access& access) { return access.pattern.size() + access.offsets.size(); }

// Works around a bug in LLVM 19: with AVX masks, it can treat part of a mask that is all off as all
// on, and so touch memory past the end of an array. The fence hides the mask's value from it.
Value opaque(Value mask, const target::Machine& machine) {
  if (LLVMIsConstant(mask.ref) || !target::has_feature(machine, "avx")) return mask;
  return as_bits(intrinsic("llvm.arithmetic.fence", {as_float(resize(mask, 32, true))})) < 0;
}

// Calls llvm.masked.load or .store. Before LLVM 22 they take an alignment after the address.
Value call_masked(std::string_view name, LLVMTypeRef vector, std::vector<Value> data_and_address,
                  const std::vector<Value>& rest) {
  Builder& b = *rest[0].builder;
  LLVMValueRef callee = b.declare(name, {vector, b.pointer_type()});
  std::vector<Value> arguments = std::move(data_and_address);
  if (LLVMCountParams(callee) == 4) arguments.push_back(b.integer(1, 32));
  arguments.insert(arguments.end(), rest.begin(), rest.end());
  return b.call(LLVMGetReturnType(LLVMGlobalGetValueType(callee)), callee, arguments);
}

Value load_dense(const Access& access, int64_t first, unsigned count) {
  return tagged(load(with_lanes(access.element, count), address(access, first)), access);
}

// Neighbouring lanes, a power of two in number.
struct Piece {
  int64_t lane, count;
};

// The lanes that a constant mask leaves on. Nothing for another mask, or where masks cost nothing.
std::optional<std::vector<Piece>> pieces_of(Value mask, const target::Machine& machine) {
  if (mask.lanes() == 0 || !LLVMIsConstant(mask.ref) || target::has_feature(machine, "avx512bw"))
    return std::nullopt;
  const auto is_on = [&](unsigned lane) {
    return lane < mask.lanes() && !LLVMIsNull(lane_of(mask, lane).ref);
  };
  std::vector<Piece> pieces;
  for (unsigned lane = 0; lane < mask.lanes();) {
    unsigned run = 0;
    while (is_on(lane + run)) ++run;
    if (run > 0) pieces.push_back({lane, std::bit_floor(run)});
    lane += std::max(std::bit_floor(run), 1U);
  }
  return pieces;
}

Value load_pieces(const Access& access, int64_t first, unsigned lanes,
                  const std::vector<Piece>& pieces) {
  Value all = zero_of(access, lanes);
  for (const auto& [lane, count] : pieces) {
    const Value piece = load_dense(access, first + lane, static_cast<unsigned>(count));
    std::vector<int64_t> widening(lanes), merging = counting(lanes);
    for (int64_t at = 0; at < count; ++at) {
      widening[at] = at;
      merging[lane + at] = lanes + at;
    }
    all = pick_lanes(all, pick_lanes(piece, piece, widening), merging);
  }
  return all;
}

Value load_dense(const Access& access, int64_t first, Value mask, const target::Machine& machine) {
  // A load that spans several recent stores waits for them all to reach the cache.
  if (const auto pieces = access.is_in_frame ? pieces_of(mask, machine) : std::nullopt)
    return load_pieces(access, first, mask.lanes(), *pieces);
  const Value zero = zero_of(access, mask.lanes());
  const auto masked = [&] {
    // With every lane off the address may be on no page, and the CPU is very slow to ignore that.
    const Value from = choose(any_lane(mask), address(access, first), mask.builder->zeros());
    return tagged(call_masked("llvm.masked.load", LLVMTypeOf(zero.ref), {from},
                              {opaque(mask, machine), zero}),
                  access);
  };
  // With no such instruction LLVM tests each lane, which a full vector can skip.
  if (target::has_feature(machine, zero.bits() >= 32 ? "avx" : "avx512bw")) return masked();
  return mask.builder->branch(
      all_lanes(mask), [&] { return load_dense(access, first, mask.lanes()); }, masked);
}

// A non-temporal store needs an aligned address, which a caller's array need not have.
void store_streamed(const Access& access, Value pointer, Value value) {
  Builder& b = *pointer.builder;
  const Value is_aligned =
      equal(convert(LLVMPtrToInt, pointer, b.int_type(64)) & (kStreamedBytes - 1), 0);
  const auto streamed = [&] {
    const Value instruction = tagged(store(value, pointer), access);
    LLVMSetAlignment(instruction.ref, kStreamedBytes);
    set_metadata(instruction, "nontemporal",
                 b.md_node({LLVMValueAsMetadata(b.integer(1, 32).ref)}));
  };
  // Volatile, or LLVM would merge the two arms into one plain store.
  const auto plain = [&] { LLVMSetVolatile(store(value, pointer).ref, true); };
  b.if_else(is_aligned & ~equal(access.streams, 0), streamed, plain);
}

void store_dense(const Access& access, int64_t first, Value value, Value mask,
                 const target::Machine& machine) {
  const auto plain = [&] { tagged(store(value, address(access, first)), access); };
  const auto streamed = [&] { store_streamed(access, address(access, first), value); };
  const auto masked = [&] {
    tagged(call_masked("llvm.masked.store", LLVMTypeOf(value.ref), {value, address(access, first)},
                       {opaque(mask, machine)}),
           access);
  };
  if (access.streams && value.lanes() * value.bits() >= 8 * kStreamedBytes) {
    // A whole vector is streamed even in an edge tile, or it would share a line with one that is.
    mask ? mask.builder->if_else(all_lanes(mask), streamed, masked) : streamed();
  } else if (!mask) {
    plain();
  } else if (target::has_feature(machine, "avx512bw")) {
    masked();
  } else if (const auto pieces = pieces_of(mask, machine)) {
    for (const auto& [lane, count] : *pieces) {
      const Value piece = pick_lanes(value, value, counting(count, lane));
      tagged(store(piece, address(access, first + lane)), access);
    }
  } else {
    // Before AVX-512 a masked store can cost as much as sixteen plain ones.
    mask.builder->if_else(all_lanes(mask), plain, masked);
  }
}

// The run of elements that the lanes lie in.
struct Window {
  int64_t first, count;
  std::vector<int64_t> picks;  // each lane's place in it
};

std::optional<Window> window_of(const Access& access) {
  if (access.pattern.empty()) return std::nullopt;
  const auto [low, high] = std::ranges::minmax(access.pattern);
  const uint64_t reach = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  if (reach >= kMaxSpread * access.pattern.size()) return std::nullopt;
  Window window{low, static_cast<int64_t>(reach) + 1, access.pattern};
  for (int64_t& pick : window.picks) pick -= low;
  return window;
}

// Reads in pieces of a power of two, the last one overlapping, so that no read leaves the window.
Value load_window(const Access& access, Window window) {
  const auto lanes = static_cast<int64_t>(window.picks.size());
  if (window.picks == counting(lanes)) return load_dense(access, window.first, lanes);
  const auto width = static_cast<int64_t>(std::bit_floor<uint64_t>(window.count));
  const int64_t overlap = 2 * width - window.count;
  const Value head = load_dense(access, window.first, width);
  const Value tail = load_dense(access, window.first + window.count - width, width);
  for (int64_t& pick : window.picks) pick += pick < width ? 0 : overlap;
  return pick_lanes(head, tail, window.picks);
}

// For each of `count` elements, whether any lane that picks it is on.
Value spread_mask(Value mask, const Window& window, size_t count) {
  const int64_t off = mask.lanes();
  std::vector<std::vector<int64_t>> rounds;
  std::vector<size_t> takers(count);
  for (int64_t lane = 0; lane < off; ++lane) {
    const size_t round = takers[window.picks[lane]]++;
    if (round == rounds.size()) rounds.emplace_back(count, off);
    rounds[round][window.picks[lane]] = lane;
  }
  Value spread = mask.like(0);
  for (const auto& round : rounds)
    spread = spread | pick_lanes(mask, splat(mask.like(0), off), round);
  return spread;
}

Value load_window(const Access& access, const Window& window, Value mask,
                  const target::Machine& machine) {
  if (window.picks == counting(mask.lanes()))
    return load_dense(access, window.first, mask, machine);
  const Value wanted = spread_mask(mask, window, std::bit_ceil<uint64_t>(window.count));
  const Value elements = load_dense(access, window.first, wanted, machine);
  return choose(mask, pick_lanes(elements, elements, window.picks), zero_of(access));
}

// A masked-off lane reads zeros from elsewhere, so there is no branch.
Value load_lane(const Access& access, unsigned lane, Value mask) {
  Value pointer = address_of_lane(access, lane);
  if (mask) pointer = choose(lane_of(mask, lane), pointer, pointer.builder->zeros());
  return tagged(load(access.element, pointer), access);
}

Value load_by_lane(const Access& access, Value mask) {
  Builder& b = *access.pointer.builder;
  Value result = b.poison(with_lanes(access.element, lanes_of(access)));
  for (unsigned lane = 0; lane < lanes_of(access); ++lane)
    result = insert_lane(result, lane, load_lane(access, lane, mask));
  return result;
}

// Where each register's lanes lie within one register's worth of elements, as they do when an image
// is enlarged, a load and a permutation fill it.
Value load_cluster(const Access& access, Value mask) {
  constexpr int64_t kWidth = 8;
  Builder& b = *access.pointer.builder;
  const auto& [offsets, before, after] = *access.cluster;
  std::vector<Value> firsts, picks;
  Value spread = offsets.like(0), is_inside = b.integer(1, 1);
  for (int64_t lane = 0; lane < offsets.lanes(); lane += kWidth) {
    const Value own = pick_lanes(offsets, offsets, counting(kWidth, lane));
    picks.push_back(own - pick_lanes(own, own, std::vector<int64_t>(kWidth)));
    firsts.push_back(resize(lane_of(own, 0), 64, true));
    spread = spread | picks.back();
    is_inside = is_inside & (firsts.back() >= -before) & (firsts.back() <= after - kWidth);
  }
  const auto permuted = [&] {
    LLVMTypeRef floats = with_lanes(b.float_type(32), kWidth);
    std::vector<Value> parts;
    for (size_t p = 0; p < picks.size(); ++p) {
      const Value window =
          tagged(load(floats, advance(access.pointer, access.element, firsts[p])), access);
      parts.push_back(b.call(floats, b.declare("llvm.x86.avx2.permps", {}), {window, picks[p]}));
    }
    const Value all = convert(LLVMBitCast, concatenated(parts), access.element);
    return mask ? choose(mask, all, zero_of(access)) : all;
  };
  return b.branch(is_inside & all_lanes(equal(spread & -kWidth, 0)), permuted,
                  [&] { return load_by_lane(access, mask); });
}

void store_by_lane(const Access& access, Value value, Value mask) {
  const unsigned lanes = std::max({lanes_of(access), value.lanes(), mask ? mask.lanes() : 1});
  for (unsigned lane = 0; lane < lanes; ++lane) {
    const auto write = [&] {
      tagged(store(lane_of(value, lane), address_of_lane(access, lane)), access);
    };
    if (mask) {
      value.builder->when(lane_of(mask, lane), write);
    } else {
      write();
    }
  }
}

}  // namespace

Value address_of_lane(const Access& access, unsigned lane) {
  if (!access.pattern.empty()) return address(access, access.pattern[lane]);
  return access.offsets.empty() ? access.pointer
                                : advance(access.pointer, access.element, access.offsets[lane]);
}

Value emit_load(const Access& access, Value mask, const target::Machine& machine) {
  if (mask && access.is_readable) {
    return choose(mask, emit_load(access, {}, machine), zero_of(access));
  }
  if (lanes_of(access) == 0) {
    if (!mask || mask.lanes() == 0) return load_lane(access, 0, mask);
    return choose(mask, load_lane(access, 0, any_lane(mask)), zero_of(access));
  }
  const std::optional<Window> window = window_of(access);
  if (!window) {
    const bool can_permute = target::has_feature(machine, "avx2") && zero_of(access).bits() == 32 &&
                             lanes_of(access) >= 8;
    return access.cluster && can_permute ? load_cluster(access, mask) : load_by_lane(access, mask);
  }
  if (!mask) return load_window(access, *window);
  if (mask.lanes() != 0) return load_window(access, *window, mask, machine);
  return mask.builder->branch(
      mask, [&] { return load_window(access, *window); },
      [&] { return zero_of(access, lanes_of(access)); });
}

void emit_store(const Access& access, Value value, Value mask, const target::Machine& machine) {
  const unsigned lanes = lanes_of(access);
  const std::optional<Window> window = window_of(access);
  if (!window || !std::ranges::is_permutation(window->picks, counting(lanes))) {
    return store_by_lane(access, value, mask);
  }
  std::vector<int64_t> order(lanes);
  for (unsigned lane = 0; lane < lanes; ++lane) order[window->picks[lane]] = lane;
  const auto in_memory_order = [&](Value vector) {
    vector = splat(vector, lanes);
    return order == counting(lanes) ? vector : pick_lanes(vector, vector, order);
  };
  if (mask && access.is_padded) {
    // A masked store would keep the buffer out of registers.
    value = choose(mask, value, emit_load(access, {}, machine));
    mask = {};
  }
  store_dense(access, window->first, in_memory_order(value), mask ? in_memory_order(mask) : mask,
              machine);
}

}  // namespace tenter::codegen
