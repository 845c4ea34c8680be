// The program tenter-worker, in which the tuner compiles and runs its candidates. It opens the very
// library that started it, so the two cannot differ, and the library's build can depend on it.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("tenter-worker is started by tenter::tune, not by hand\n", stderr);
    return 2;
  }
  void* library = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
  int (*serve)(void) = library ? (int (*)(void))dlsym(library, "tenter_serve_tuner") : NULL;
  if (serve == NULL) {
    fprintf(stderr, "tenter-worker: %s\n", dlerror());
    return 1;
  }
  return serve();
}
