/* Deciding, before exec, whether a program can load the preloaded sampler, and giving it the
 * environment to match. Nothing here allocates, so all is safe in the child of vfork. */
#pragma once

#include <limits.h>

#include "agent/channel/protocol.h"

#define PRELOAD_NAME "libownperf-preload.so"

/* A static or Go program passes LD_PRELOAD on to any child, without our interposers to leave out
 * those that it would harm. So it is given the name PLATFORMS_FOLDER/${PLATFORM}/PRELOAD_NAME,
 * beside the library. With that, glibc's loader finds the library for a 64-bit program and an empty
 * one for a 32-bit program. musl's takes the name literally, and ignores a file that is not there.
 */
#define PLATFORMS_FOLDER "ownperf-platforms"

/* Search PATH as execvp() does. Returns 0, -ENOENT or -EACCES. */
int program_find(const char *name, char path[PATH_MAX]);

struct program {
    enum unsampled unsampled;
    bool loads;  /* the sampler will be loaded, and will report by itself */
    bool harmed; /* it would fail or complain with the sampler in LD_PRELOAD */
};

/* Follows "#!" lines. What cannot be read is taken to be an ordinary program. */
struct program program_inspect(const char *path);

/* Whether a program with this segment of ELF notes is written in Go. */
bool program_notes_name_go(const void *notes, size_t size);

/* Pack arguments as /proc/PID/cmdline has them, cut to fit. Returns the size. */
size_t command_pack(char out[COMMAND_MAX], char *const argv[]);

/* The room, in pointers, that environment_edit() needs. */
size_t environment_room(char *const envp[], const char *library);

/* Copy `envp` to `out`, with the library preloaded and the channels' `folder` named, or with
 * neither if that would harm the program or its children. Other preloads stay, and come first.
 * Only the `extensions`, given as a bit for each, come before them, since they may have to
 * intercept another preload's functions. `library` may be the name that a loader found in
 * PLATFORMS_FOLDER. */
void environment_edit(char **out, char *const envp[], const char *library, const char *folder,
                      const struct program *program, unsigned extensions);
