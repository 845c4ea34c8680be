// oneDNN as a peer for products and convolutions of narrow types.
//
// The arrays are the data, the weights, perhaps a scale, perhaps a bias, and the result. They may
// have any strides, and `layout` names their types. With the variant "ahead", the weights are
// packed before the timing. Images are brought to oneDNN's layout and back within it.
#include <dnnl.hpp>
#include <sstream>

#include "job.h"

extern "C" void omp_set_num_threads(int count);

namespace benchmark {
namespace {

using dnnl::memory;
using Type = memory::data_type;

const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
const std::map<std::string, Type> kTypes = {{"int8", Type::s8},
                                            {"uint8", Type::u8},
                                            {"int32", Type::s32},
                                            {"uint16", Type::bf16},
                                            {"float32", Type::f32}};

struct Step {
  dnnl::primitive primitive;
  std::unordered_map<int, memory> arguments;
};

void run(const std::vector<Step>& steps) {
  static dnnl::stream stream(engine);
  for (const Step& step : steps) step.primitive.execute(stream, step.arguments);
  stream.wait();
}

std::vector<memory> arrays_of(const Job& job) {
  std::vector<memory> arrays;
  std::istringstream types(job.layout);
  for (std::string type; types >> type;) {
    const Operand& array = job.arrays[arrays.size()];
    const memory::dims strides(array.strides, array.strides + array.rank);
    arrays.emplace_back(memory::desc(array.shape(), kTypes.at(type), strides), engine, array.data);
  }
  return arrays;
}

memory::desc in_any_layout(const memory& array) {
  return {array.get_desc().get_dims(), array.get_desc().get_data_type(), memory::format_tag::any};
}

// `array` in the layout `wanted`. If that is another, `copies` gets the step from it, or to it.
memory laid_out(const memory& array, const memory::desc& wanted, std::vector<Step>& copies,
                bool is_result = false) {
  if (array.get_desc() == wanted) return array;
  const memory other(wanted, engine);
  const memory &from = is_result ? other : array, &to = is_result ? array : other;
  copies.push_back({dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}});
  return other;
}

}  // namespace

std::optional<Call> prepare(const Job& job) {
  omp_set_num_threads(static_cast<int>(job.threads));
  const std::vector<memory> arrays = arrays_of(job);
  const memory &data = arrays[0], &weights = arrays[1], &result = arrays.back();
  const auto rank = static_cast<int>(job.output().rank);
  std::unordered_map<int, memory> arguments;
  dnnl::primitive_attr attributes;
  memory::desc bias;
  if (job.inputs > 2) bias = (arguments[DNNL_ARG_BIAS] = arrays[job.inputs - 1]).get_desc();
  if (job.inputs > 3) {
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, job.is("conv") ? 1 : 1 << (rank - 1));
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = arrays[2];
  }

  dnnl::primitive_desc plan;
  if (job.is("conv")) {
    const memory::dims stride(rank - 2, job.stride), padding(rank - 2, job.padding);
    plan = dnnl::convolution_forward::primitive_desc(
        engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        in_any_layout(data), in_any_layout(weights), bias, in_any_layout(result), stride, padding,
        padding, attributes);
  } else {
    plan = dnnl::matmul::primitive_desc(
        engine, data.get_desc(), job.wants("ahead") ? in_any_layout(weights) : weights.get_desc(),
        bias, result.get_desc(), attributes);
  }
  std::vector<Step> ahead, steps, after;
  arguments[DNNL_ARG_SRC] = laid_out(data, plan.src_desc(0), steps);
  arguments[DNNL_ARG_WEIGHTS] =
      laid_out(weights, plan.weights_desc(0), job.wants("ahead") ? ahead : steps);
  arguments[DNNL_ARG_DST] = laid_out(result, plan.dst_desc(0), after, true);
  steps.push_back({dnnl::primitive(plan), arguments});
  steps.insert(steps.end(), after.begin(), after.end());
  run(ahead);

  const dnnl::version_t* version = dnnl::version();
  const std::string text = std::to_string(version->major) + "." + std::to_string(version->minor);
  return Call{[steps] { run(steps); },
              {{"version", fixed(text)}, {"kernel", fixed(plan.impl_info_str())}}};
}

}  // namespace benchmark
