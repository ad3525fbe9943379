/* Runs code that has no file to open by its path.
 *
 *   no_file memfd|deleted keep|close LIBRARY    keep or close the descriptor once it is loaded
 *   no_file moved|reused LIBRARY [MS]           see below; then run it for so many milliseconds */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

static void need(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

__attribute__((noinline)) static void *load_copy(const char *library, int in_memory, int keeps)
{
    char path[64] = "./copy.so";
    int fd = in_memory ? memfd_create("plugin", 0) : open(path, O_RDWR | O_CREAT | O_EXCL, 0700);
    need(sendfile(fd, open(library, O_RDONLY), NULL, 1 << 30) > 0, "copy");
    if (in_memory)
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    void *handle = dlopen(path, RTLD_NOW);
    need(in_memory || unlink(path) == 0, "unlink");
    if (!keeps)
        close(fd);
    return handle;
}

static struct {
    char *start;
    size_t size;
} text;

static int find_text(struct dl_phdr_info *info, size_t size, void *name)
{
    uintptr_t in_page = getpagesize() - 1;
    (void)size;
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (!strcmp(info->dlpi_name, name) && s->p_type == PT_LOAD && s->p_flags & PF_X) {
            text.start = (char *)((info->dlpi_addr + s->p_vaddr) & ~in_page);
            text.size = (char *)(info->dlpi_addr + s->p_vaddr + s->p_memsz) - text.start;
        }
    return 0;
}

/* Put anonymous memory with the same bytes in the place of the library's code, as programs do to
 * get huge pages. If the library is unloaded first, this is instead a JIT that reuses its place. */
static void replace_text(void *handle, const char *library, int unloads)
{
    dl_iterate_phdr(find_text, (void *)library);
    void *saved = malloc(text.size);
    need(saved && text.start, "text");
    memcpy(saved, text.start, text.size);
    if (unloads)
        dlclose(handle);
    need(mmap(text.start, text.size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == text.start,
         "mmap");
    memcpy(text.start, saved, text.size);
    __builtin___clear_cache(text.start, text.start + text.size);
    need(mprotect(text.start, text.size, PROT_READ | PROT_EXEC) == 0, "mprotect");
    free(saved);
}

int main(int count, char **words)
{
    need(count > 2, "arguments");
    int unloads = !strcmp(words[1], "reused"), replaces = unloads || !strcmp(words[1], "moved");
    void *handle = replaces ? dlopen(words[2], RTLD_NOW)
                            : load_copy(words[3], !strcmp(words[1], "memfd"), *words[2] == 'k');
    need(handle != NULL, "dlopen");
    void (*entry)(void) = (void (*)(void))dlsym(handle, "entry");
    if (replaces)
        replace_text(handle, words[2], unloads);
    puts("ready");
    fflush(stdout);

    long ms = replaces && count > 3 ? strtol(words[3], NULL, 10) : 250;
    for (clock_t end = clock() + ms * (CLOCKS_PER_SEC / 1000); clock() < end;)
        entry();
    return 0;
}
