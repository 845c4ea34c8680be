// Prints the ImageNet class of each image in a .npy file: NCHW, and normalised as in training.
#include "resnet.h"

#include <iostream>

using namespace models;

namespace {

te::Kernel compile_classifier(const std::filesystem::path& folder, const te::Array& like) {
  Weights weights(folder);
  const std::vector<int64_t> shape = like.shape();
  const te::Tensor images = te::placeholder({shape.begin(), shape.end()}, te::f32, "images");
  const te::Tensor logits = resnet(weights, images, true);
  return te::auto_build({images}, {ops::reduce(logits, ops::Reduction::Argmax, {1})});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("Usage: example_resnet FOLDER IMAGES.npy");
  const te::Array images = te::load_npy(argv[2]);
  const te::Array classes = te::results_of(compile_classifier(argv[1], images), {images}).front();
  for (const int64_t number : classes.values<int64_t>()) std::cout << number << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
