// CPU targets, and what every target has.
#include "tenter/target.h"

#include "codegen/llvm/backend.h"

namespace tenter {

Target Target::host() {
  static const Target host(std::make_shared<ir::Machine>(codegen::host_cpu()));
  return host;
}

Target Target::cpu(const std::string& name, const std::string& triple) {
  return Target(std::make_shared<ir::Machine>(codegen::named_cpu(name, triple)));
}

const std::string& Target::name() const { return machine_->name; }

Device Target::device() const {
  return machine_->kind == ir::Machine::Kind::Cuda ? Device::Cuda : Device::Cpu;
}

}  // namespace tenter
