#include "recording/pt_files.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"

int pt_files_create(int folder)
{
    /* Some file systems accept a mode and ignore it. */
    struct stat st;
    bool failed = fchmod(folder, 0700) || fstat(folder, &st);
    if (failed || st.st_mode & 077)
        return fail(EPERM,
                    "the recording would hold the kernel's code, but its directory cannot "
                    "be closed to other users: %s. Choose another with -o.",
                    failed ? strerror(errno) : "its file system ignores modes");
    if (mkdirat(folder, KERNEL_FOLDER, 0700))
        return fail_errno("cannot create the recording's folder \"" KERNEL_FOLDER "\"");
    return 0;
}

/* Opened each time: there is one for each thread, and the descriptors may be the program's own. */
int pt_file_append(const struct pt_store *store, const char *name, const void *bytes, size_t size)
{
    if (store->forward)
        return store->forward(store->context, name, bytes, size);
    scoped_fd int fd =
        openat(store->folder, name, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    for (size_t done = 0; done < size;) {
        ssize_t n = fd < 0 ? -1 : write(fd, (const char *)bytes + done, size - done);
        if (n < 0 && (fd < 0 || errno != EINTR))
            return fail_errno("cannot write the recording's file \"%s\"", name);
        done += n > 0 ? n : 0;
    }
    return 0;
}

bool pt_file_is_known(const char *name)
{
    char trace[PT_FILE_NAME_MAX];
    snprintf(trace, sizeof trace, PT_TRACE_FILE, (unsigned)strtoul(basename(name), NULL, 10));
    return !strcmp(name, trace) || !strcmp(name, PT_TEXT_FILE) || !strcmp(name, PT_SYMBOLS_FILE);
}

int pt_file_map(struct pt_file *file, const char *directory, const char *name)
{
    struct stat st;
    *file = (struct pt_file){0};
    scoped_fd int folder = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    scoped_fd int fd = folder < 0 ? -1 : openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &st))
        return fail_errno("cannot read %s/%s", directory, name);
    if (!st.st_size)
        return 0;
    void *bytes = mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return fail_errno("cannot read %s/%s", directory, name);
    *file = (struct pt_file){bytes, st.st_size};
    return 0;
}

void pt_file_unmap(struct pt_file *file)
{
    if (file->bytes)
        munmap(file->bytes, file->size);
    *file = (struct pt_file){0};
}

uint32_t pt_checksum(const void *bytes, size_t size)
{
    return libdeflate_crc32(0, bytes, size);
}

bool pt_file_holds(const struct pt_file *file, uint64_t offset, uint64_t size, uint32_t checksum)
{
    return offset < file->size && size <= file->size - offset &&
           pt_checksum(file->bytes + offset, size) == checksum;
}
