// ResNet-18, with the names that timm and torchvision give its weights.
#pragma once

#include "weights.h"

namespace models {

/// The logits, `[N, classes]`, for NCHW images. Winograd's method is faster, and rounds more.
inline te::Tensor resnet(Weights& w, const te::Tensor& images, bool winograd = false) {
  const auto conv = [&](const te::Tensor& x, const std::string& name, const std::string& norm,
                        int64_t stride) {
    const te::Tensor filters = w[name + ".weight"];
    const int64_t side = filters.shape()[2].as_int().value();
    // On small images, larger tiles would save less than their larger weights take to read.
    const bool is_small = x.shape()[3].as_int() < 16;
    const int64_t tile = side != 3 || stride != 1 || !winograd ? 0 : is_small ? 2 : 4;
    const te::Tensor y = ops::conv2d(
        x, filters, {.stride = stride, .padding = side / 2, .name = name, .winograd = tile});
    return ops::batch_norm(y, w[norm + ".weight"], w[norm + ".bias"], w[norm + ".running_mean"],
                           w[norm + ".running_var"], {.name = norm});
  };

  te::Tensor x = ops::relu(conv(images, "conv1", "bn1", 2));
  x = ops::max_pool2d(x, 3, {.stride = 2, .padding = 1});
  for (const char* layer : {"layer1", "layer2", "layer3", "layer4"}) {
    for (const char* block : {".0.", ".1."}) {
      const std::string at = std::string(layer) + block;
      const bool shrinks = w.has(at + "downsample.0.weight");
      const te::Tensor inner = ops::relu(conv(x, at + "conv1", at + "bn1", shrinks ? 2 : 1));
      const te::Tensor skip = shrinks ? conv(x, at + "downsample.0", at + "downsample.1", 2) : x;
      x = ops::relu(ops::add(conv(inner, at + "conv2", at + "bn2", 1), skip));
    }
  }
  return ops::linear(ops::reduce(x, ops::Reduction::Mean, {2, 3}), w["fc.weight"], w["fc.bias"]);
}

}  // namespace models
