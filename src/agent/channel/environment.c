#include <sys/auxv.h>
#include <unistd.h>

#include "agent/channel/program.h"

#define PRELOAD "LD_PRELOAD="
#define FOLDER CHANNEL_VARIABLE "="
#define ANY_PLATFORM "${PLATFORM}"

enum {
    PLATFORM_MAX = 32
};

struct survey {
    size_t count;
    const char *preloads; /* the value, or "" */
};

static bool begins(const char *entry, const char *name)
{
    return strncmp(entry, name, strlen(name)) == 0;
}

static struct survey survey(char *const envp[])
{
    struct survey found = {.preloads = ""};
    for (; envp && envp[found.count]; found.count++) {
        if (begins(envp[found.count], PRELOAD))
            found.preloads = envp[found.count] + strlen(PRELOAD);
    }
    return found;
}

/* The two new entries' text follows the pointers. */
size_t environment_room(char *const envp[], const char *library)
{
    struct survey found = survey(envp);
    size_t text = sizeof PRELOAD + strlen(found.preloads) + 2 + strlen(library) +
                  sizeof PLATFORMS_FOLDER + PLATFORM_MAX + sizeof PRELOAD_NAME + sizeof FOLDER +
                  CHANNEL_PATH_MAX + EXTENSIONS * (strlen(library) + sizeof PRELOAD_NAME);
    return found.count + 3 + text / sizeof(char *) + 1;
}

static bool names_file(const char *path, size_t length, const char *file)
{
    size_t name = strlen(file);
    return length > name && path[length - name - 1] == '/' &&
           memcmp(path + length - name, file, name) == 0;
}

static bool is_our_library(const char *path, size_t length)
{
    for (unsigned i = 0; i < EXTENSIONS; i++)
        if (names_file(path, length, extension_file(i)))
            return true;
    return names_file(path, length, PRELOAD_NAME);
}

/* Writes each preload but ours, with a colon after it. Returns the end. */
static char *copy_other_preloads(char *at, const char *list)
{
    for (size_t length; *list; list += length + (list[length] != '\0')) {
        length = strcspn(list, ": ");
        if (length && !is_our_library(list, length))
            at = stpcpy(mempcpy(at, list, length), ":");
    }
    return at;
}

/* Writes the folder that all our libraries are in, with its slash. Returns the end. */
static char *copy_folder(char *at, const char *library)
{
    const char *platforms = strstr(library, "/" PLATFORMS_FOLDER "/");
    const char *name = platforms ? platforms + 1 : basename(library);
    return mempcpy(at, library, name - library);
}

/* Writes the name of each extension, with a colon after it. Returns the end. */
static char *copy_extensions(char *at, const char *library, unsigned extensions)
{
    for (unsigned i = 0; i < EXTENSIONS; i++)
        if (extensions & 1U << i)
            at = stpcpy(stpcpy(copy_folder(at, library), extension_file(i)), ":");
    return at;
}

/* Writes the library's name for a platform, or its plain name if that is NULL. Returns the end. */
static char *copy_library(char *at, const char *library, const char *platform)
{
    at = copy_folder(at, library);
    if (platform)
        at = stpcpy(stpcpy(stpcpy(at, PLATFORMS_FOLDER "/"), platform), "/");
    return stpcpy(at, PRELOAD_NAME);
}

/* Whether there is a library for this machine's platform. If not, every child's loader would
 * complain. `scratch` has room for the name. */
static bool knows_own_platform(char *scratch, const char *library)
{
    const char *platform = (const char *)getauxval(AT_PLATFORM);
    if (!platform || strlen(platform) >= PLATFORM_MAX)
        return false;
    copy_library(scratch, library, platform);
    return access(scratch, R_OK) == 0;
}

void environment_edit(char **out, char *const envp[], const char *library, const char *folder,
                      const struct program *program, unsigned extensions)
{
    struct survey found = survey(envp);
    char *text = (char *)(out + found.count + 3);
    for (size_t i = 0; i < found.count; i++)
        if (!begins(envp[i], PRELOAD) && !begins(envp[i], FOLDER))
            *out++ = envp[i];

    char *value = stpcpy(text, PRELOAD), *end = value;
    bool lacks_interposers = program->unsampled != SAMPLED;
    if (!program->harmed && !lacks_interposers)
        end = copy_extensions(end, library, extensions);
    end = copy_other_preloads(end, found.preloads);
    bool preloads = !program->harmed && (!lacks_interposers || knows_own_platform(end, library));
    if (preloads)
        end = copy_library(end, library, lacks_interposers ? ANY_PLATFORM : NULL);
    else if (end > value)
        *--end = '\0';
    if (end > value)
        *out++ = text;
    if (preloads) {
        *out++ = ++end;
        strcpy(stpcpy(end, FOLDER), folder);
    }
    *out = NULL;
}
