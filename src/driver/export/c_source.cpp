// The C text of an exported kernel: tables that describe it, then the fixed code that reads them.
#include "driver/export/c_source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/cuda/generate.h"
#include "driver/compile.h"
#include "driver/constants.h"
#include "ir/constants.h"
#include "ir/dtypes.h"
#include "ir/limits.h"
#include "ir/print.h"
#include "lower/passes.h"
#include "runtime/array_node.h"
#include "runtime/cuda/nvrtc.h"
#include "support/c_string.h"
#include "target/gpu.h"
#include "target/instruction_sets.h"

namespace tenter::driver {
namespace {

constexpr const char* kInterface =
#include "driver/export/interface.h.in"
    ;
constexpr const char* kChecks =
#include "driver/export/checks.c.in"
    ;
constexpr const char* kFindMissingSet =
#include "driver/export/instructions.c.in"
    ;
#define SHARED_WITH_EXPORTS(...) "#include <limits.h>\n" #__VA_ARGS__ "\n"
constexpr const char* kRunOnCpu =
#include "runtime/cpu_quota.c.in"
#undef SHARED_WITH_EXPORTS
#include "driver/export/crew.c.in"
// This comes last, since it uses the thread pool of crew.c.in.
#include "driver/export/cpu.c.in"
    ;
constexpr const char* kRunOnGpu =
#include "driver/export/cuda.c.in"
    ;

static_assert(ir::kMaxReportedValues == 16, "the C text spells this number out");

using support::c_string;

std::string string_table(std::string_view name, const std::vector<std::string>& texts) {
  std::string table = fmt::format("static const char* const {}[] = {{\n", name);
  for (const std::string& text : texts) table += c_string(text) + ",\n";
  return table + "0};\n";
}

std::string type_of(const ir::Buffer& buffer) {
  return ir::to_string(buffer.dtype(), buffer.shape());
}

std::string parameter_table(const Function& function) {
  std::string table =
      "static const struct Parameter { const char *label, *type; int dtype, bytes, rank, "
      "is_output, is_strided; } parameters[] = {\n";
  size_t dimensions = 0;
  for (size_t i = 0; const auto& [buffer, is_output] : function->parameters) {
    const auto dtype = std::ranges::find(ir::kDTypes, buffer.dtype()) - ir::kDTypes;
    table += fmt::format("{{{}, {}, {}, {}, {}, {:d}, {:d}}},\n", c_string(label_of(function, i++)),
                         c_string(type_of(buffer)), dtype, buffer.dtype().bytes(),
                         buffer.shape().size(), is_output, !buffer->strides.empty());
    dimensions += buffer.shape().size();
  }
  return table + fmt::format("{{0}}}};\nenum {{ PARAMETERS = {}, DIMENSIONS = {}, SIZES = {} }};\n",
                             function->parameters.size(), dimensions, function->sizes.size());
}

// Appends the held constants to `bytes`, and returns the C that finds them. In a section for large
// data, they leave the rest of the library within reach of 32-bit offsets.
std::string constant_table(const Function& function, std::string& bytes) {
  constexpr size_t kAlignment = 256;  // as a GPU's allocations have
  const std::vector<Array> held = run_setup(function);
  std::string offsets;
  for (const Array& array : held) {
    offsets += fmt::format("{}, ", bytes.size());
    bytes.append(static_cast<const char*>(array.data()), array->bytes());
    bytes.resize((bytes.size() / kAlignment + 1) * kAlignment);
  }
  return fmt::format(
      R"c(__asm__(".pushsection .lrodata, \"a\"\n.balign {}\ntenter.constants:\n"
        ".incbin \"constants.bin\"\n.popsection");
extern const char included[] __asm__("tenter.constants") __attribute__((visibility("hidden")));
static const char* volatile constants = included;
static const int64_t constant_offsets[] = {{{}{}}};
enum {{ CONSTANTS = {} }};
)c",
      kAlignment, offsets, bytes.size(), held.size());
}

std::string instruction_table(const target::Machine& cpu, bool has_tiles) {
  std::string table =
      "static const struct Set { const char* name; unsigned word, bit, leaf, subleaf, state; } "
      "needed[] = {\n";
  const auto add = [&](std::string_view name, std::initializer_list<int64_t> place) {
    if (!target::has_feature(cpu, std::string(name))) return;
    table += fmt::format("{{\"{}\", {}}},\n", name, fmt::join(place, ", "));
  };
  for (const target::X86Set& set : target::kX86Sets) {
    if (set.state == target::X86Set::Tiles && !has_tiles) continue;
    add(set.name, {set.answer, set.bit, set.leaf, set.subleaf, set.state});
  }
  for (const target::ArmSet& set : target::kArmSets) add(set.name, {set.word, set.bit});
  return table + fmt::format("{{0}}}};\n#define HAS_TILES {:d}\n", has_tiles);
}

// What the code for one kind of device adds to the checks.
struct DevicePart {
  target::Machine cpu;
  std::string tables, code;
  std::vector<std::string> messages, objects;
  Tuple values = {};  // worked out from the sizes at each call
  std::vector<ir::Requirement> requirements = {};
  bool has_tiles = false;
};

DevicePart cpu_part(const Function& function, const target::Machine& machine) {
  const codegen::CpuObject object = compile_to_object(function, machine);
  DevicePart part{machine,
                  fmt::format("#define DEVICE TENTER_CPU\n#define KERNEL_SYMBOL \"{}\"\n",
                              object.files[0].symbol),
                  kRunOnCpu,
                  object.messages,
                  {}};
  part.has_tiles = object.has_tiles();
  for (const codegen::ObjectFile& file : object.files) part.objects.push_back(file.bytes);
  return part;
}

void add_launch(DevicePart& part, const runtime::CudaLaunch& launch, int64_t shared_limit) {
  std::string arguments;
  for (const auto& [kind, index] : launch.arguments) {
    arguments += fmt::format("{{{}, {}}}, ", static_cast<int>(kind), index);
  }
  part.tables += fmt::format("{{\"{}\", {{{}}}, {}, {}, (const struct Argument[]){{{}{{0}}}}}},\n",
                             launch.symbol, fmt::join(launch.threads, ", "),
                             launch.shared_bytes.as_int().value_or(shared_limit),
                             launch.arguments.size(), arguments);
  const auto add = [&](const Expr& value, int64_t limit, std::string_view what) {
    part.values.push_back(maximum(value, 0));
    part.requirements.push_back({value <= limit, fmt::format("stage {} would need more than {} {}",
                                                             launch.stage, limit, what)});
  };
  for (size_t d = 0; d < 3; ++d) {
    add(launch.grid[d], target::kMaxGrid[d], fmt::format("blocks along Block{}", "XYZ"[d]));
  }
  add(launch.shared_bytes, shared_limit, "bytes of shared memory");
}

void add_map(DevicePart& part, const runtime::CudaTensorMap& map) {
  part.tables +=
      fmt::format("{{{{{}, {}}}, {}, {}, {}, {}, {{{}}}}},\n", static_cast<int>(map.array.kind),
                  map.array.index, map.data_type(), map.swizzle(), map.box.size(),
                  part.values.size(), fmt::join(map.box, ", "));
  part.values.insert(part.values.end(), map.extents.begin(), map.extents.end());
  part.values.insert(part.values.end(), map.strides.begin(), map.strides.end());
}

// What cuda.c.in knows of the copy engine, and the program's maps.
void add_maps(DevicePart& part, const runtime::CudaProgram& program) {
  part.tables += fmt::format(
      "#define BOX_ALIGNMENT {}\n#define FARTHEST_BOX {}\n#define LONGEST_BOX_STRIDE {}\n"
      "enum {{ MAPS = {}, MAP_BYTES = {}, BOX_DIMENSIONS = {}, PROMOTION = {} }};\n"
      "static const struct Map {{ struct Argument array; "
      "int data_type, swizzle, rank, first_value; uint32_t box[BOX_DIMENSIONS]; }} maps[] = {{\n",
      target::kBoxAlignment, target::kFarthestBox, target::kLongestBoxStride, program.maps.size(),
      target::kTensorMapBytes, target::kMostBoxDimensions, runtime::CudaTensorMap::kPromotion);
  for (const runtime::CudaTensorMap& map : program.maps) add_map(part, map);
  part.tables += "{{0}}};\n";
}

std::string driver_need(std::string_view name, const runtime::cuda::DriverNeed& need) {
  return fmt::format("static const struct Need {} = {{{}, {}, {}}};\n", name, need.oldest.number(),
                     c_string(need.cause), c_string(need.way_out));
}

DevicePart cuda_part(const Function& finished, const target::Machine& machine) {
  const runtime::CudaProgram program = codegen::generate_cuda(finished);
  const auto parameters = runtime::cuda::need_of_parameters(program);
  const auto binary =
      runtime::cuda::compile_with_nvrtc(program.source, program.code_for(machine.name));
  DevicePart part{codegen::named_cpu("generic", ""), "", kRunOnGpu, program.messages, {}};
  part.tables = fmt::format(
      "#define DEVICE TENTER_CUDA\nenum {{ LAUNCHES = {} }};\n"
      "static _Alignas(16) const char cubin[] = {}, ptx[] = {};\n"
      "struct Argument {{ int kind, index; }};\n",
      program.launches.size(), c_string(binary.cubin), c_string(binary.ptx));
  part.values = program.temporaries.offsets;
  part.values.insert(part.values.begin(), maximum(program.temporaries.bytes, 0));
  add_maps(part, program);
  part.tables +=
      "static const struct Launch { const char* symbol; int threads[3], most_shared, count; "
      "const struct Argument* arguments; } launches[] = {\n";
  for (const auto& launch : program.launches) add_launch(part, launch, machine.shared_bytes);
  part.tables += "{0}};\n";
  part.tables += fmt::format("enum {{ COMPUTE_CAPABILITY = {}, RUNS_ON_LATER = {:d} }};\n",
                             machine.compute_capability, !program.is_for_one_architecture) +
                 "struct Need { int oldest; const char *cause, *way_out; };\n" +
                 driver_need("need_of_parameters", parameters) +
                 driver_need("need_of_cubin", runtime::cuda::need_of_machine_code(binary.nvrtc)) +
                 driver_need("need_of_ptx", runtime::cuda::need_of_ptx(binary.nvrtc));
  return part;
}

}  // namespace

std::string export_header(const Function& function, const target::Machine& machine) {
  std::string arguments;
  for (const auto& [buffer, is_output] : function->parameters) {
    arguments += fmt::format("//   {:6} {}{}{}\n", is_output ? "output" : "input",
                             c_string(buffer.name() + ": " + type_of(buffer)),
                             buffer->is_in_place ? ", which is read and then overwritten" : "",
                             buffer->strides.empty() ? "" : ", with any strides");
  }
  return fmt::format(
      "{}\n// Compiled for {}. Returns TENTER_OK, or an error with its message in `call`. Its "
      "arrays:\n"
      "{}#ifdef __cplusplus\nextern \"C\"\n#endif\n"
      "int tenter_{}(const TenterArray* arrays, int32_t count, TenterCall* call);\n",
      kInterface, machine.name, arguments, function->name);
}

ExportParts export_parts(const Function& function, const target::Machine& machine) {
  const Function call = ir::call_of(function);
  DevicePart part = machine.is_gpu() ? cuda_part(lowering::finish(call, machine), machine)
                                     : cpu_part(call, machine);
  part.values.insert(part.values.begin(), function->sizes.begin(), function->sizes.end());
  part.requirements.insert(part.requirements.begin(), function->requirements.begin(),
                           function->requirements.end());
  const codegen::CpuObject solver =
      codegen::compile_object(shape_solver(function, part.requirements, part.values), part.cpu);
  part.objects.push_back(solver.files[0].bytes);

  const std::string macros = fmt::format(
      "#define NAME \"{0}\"\n#define EXPORTED tenter_{0}\n#define MACHINE \"{1}\"\n"
      "#define SOLVE_SYMBOL \"{2}\"\n#define VALUES {3}\n"
      "#define MAX_EXTENT {4}\n#define MAX_ELEMENTS {5}\n",
      function->name, machine.name, solver.files[0].symbol, part.values.size(), ir::kMaxExtent,
      ir::kMaxElements);
  ExportParts parts{part.cpu, "", std::move(part.objects), ""};
  parts.source =
      export_header(function, machine) + macros + parameter_table(function) +
      constant_table(function, parts.constants) + string_table("shape_messages", solver.messages) +
      string_table("messages", part.messages) + instruction_table(part.cpu, part.has_tiles) +
      part.tables + kFindMissingSet + kChecks + part.code;
  return parts;
}

}  // namespace tenter::driver
