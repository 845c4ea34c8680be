// Calls an exported `tenter_test` as a C program would: caller LIBRARY FILE.
// FILE is 64-bit words: the number of arrays, and for each its dtype, rank, words of data, extents
// and data. The outputs are written in place.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test.h"

int main(int argc, char** argv) {
  void* library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    return 99;
  }
  const int file = open(argv[2], O_RDWR);
  int64_t* word = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const int32_t count = (int32_t)*word++;
  TenterArray* arrays = calloc(count, sizeof *arrays);
  for (int i = 0; i < count; ++i) {
    arrays[i] = (TenterArray){.dtype = word[0], .rank = word[1], .shape = word + 3};
    arrays[i].data = word + 3 + word[1];
    word += 3 + word[1] + word[2];
  }
  TenterCall call = TENTER_CALL_INIT;
  __typeof__(tenter_test)* kernel = dlsym(library, "tenter_test");
  const int status = kernel(arrays, count, &call);
  fputs(call.message, stderr);
  return status;
}
