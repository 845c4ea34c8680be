// Turns a function's constants into parameters.
#include "ir/constants.h"

#include <utility>

namespace tenter::ir {

std::vector<Buffer> held_buffers(const Function& function) {
  const Constants& constants = function->constants;
  std::vector<Buffer> held;
  for (const Constants::Given& given : constants.given) {
    if (given.is_held) held.push_back(given.buffer);
  }
  held.insert(held.end(), constants.computed.begin(), constants.computed.end());
  return held;
}

Function call_of(const Function& function) {
  FunctionNode call = *function.operator->();
  call.constants = {};
  for (const Buffer& buffer : held_buffers(function)) call.parameters.push_back({buffer, false});
  return make_function(std::move(call));
}

Function setup_of(const Function& function) {
  const auto& [given, computed, body] = function->constants;
  FunctionNode setup{function->name, {}, {}, {}, body};
  for (const Constants::Given& one : given) setup.parameters.push_back({one.buffer, false});
  for (const Buffer& buffer : computed) setup.parameters.push_back({buffer, true});
  return make_function(std::move(setup));
}

Function setup_and_call_of(const Function& function) {
  FunctionNode both = *function.operator->();
  const auto [given, computed, setup] = std::exchange(both.constants, {});
  for (const Constants::Given& one : given) both.parameters.push_back({one.buffer, false});
  both.body = make(Allocate{computed, sequence({setup, both.body})});
  return make_function(std::move(both));
}

Function without_elements(const Function& function) {
  FunctionNode node = *function.operator->();
  for (Constants::Given& given : node.constants.given) given.elements.reset();
  return make_function(std::move(node));
}

}  // namespace tenter::ir
