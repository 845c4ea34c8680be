// Continues a text, as token ids: those that the model's tokenizer gives and takes.
#include "gpt2.h"

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("Usage: example_gpt2 FOLDER COUNT TOKEN_ID...");
  models::Generator generator(argv[1]);
  int64_t next = 0;
  for (int at = 3; at < argc; ++at) next = generator.append(std::stoll(argv[at]));
  for (int64_t left = std::stoll(argv[2]); left > 0; --left) {
    std::cout << next << '\n';
    if (left > 1) next = generator.append(next);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
