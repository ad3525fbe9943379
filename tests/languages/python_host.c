/* Usage: host LIBPYTHON ARGUMENT...    A program that loads Python only once it is running. */
#include <dlfcn.h>

int main(int argc, char **argv)
{
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
    argv[1] = "/usr/bin/python3";
    return run(argc - 1, argv + 1);
}
