/* Finding modules' files in the directory of `--symbols`. */
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

#include "analysis/profile.h"
#include "base/scope.h"
#include "symbols/lines.h"

struct match {
    int worth; /* of the best file so far: more for symbols, and most for lines */
    const char *wrong_build, *wrong_id; /* a file with the module's name and another build ID */
};

static bool named_like(const char *file, const char *module)
{
    size_t length = strlen(module);
    return !strncmp(file, module, length) &&
           (!file[length] || !strcmp(file + length, ".debug") || !strcmp(file + length, ".dbg"));
}

static int try_file(struct ownperf_profile *p, const char *path, struct match *matches)
{
    scoped(elf_file_close) struct elf_file file;
    if (!elf_file_open(&file, path))
        return fail_reading(file.error, path);
    int worth = 1 + !!elf_file_section(&file, ".symtab", NULL) + 2 * lines_present(&file);

    for (size_t i = 1; i < p->code.modules.count; i++) {
        struct profile_module *module = &p->code.modules.at[i];
        bool same = *module->build_id && !strcmp(module->build_id, file.build_id);
        if (same && worth > matches[i].worth) {
            matches[i].worth = worth;
            if (!(module->given_path = intern(&p->strings, path)))
                return fail_memory();
        } else if (!same && named_like(basename(path), basename(module->path)) &&
                   (!(matches[i].wrong_build = intern_printable(&p->strings, path)) ||
                    !(matches[i].wrong_id = intern(&p->strings, file.build_id)))) {
            return fail_memory();
        }
    }
    return 0;
}

static int check_matches(const struct ownperf_profile *p, const char *folder,
                         const struct match *matches)
{
    bool any = false;
    for (size_t i = 1; i < p->code.modules.count; i++) {
        const struct profile_module *module = &p->code.modules.at[i];
        const struct match *m = &matches[i];
        any |= m->worth;
        if (m->worth || !m->wrong_build)
            continue;
        if (!*module->build_id)
            return fail(EINVAL,
                        "the recorded %s has no build ID, so %s cannot be matched to it. "
                        "Link with -Wl,--build-id.",
                        module->name, m->wrong_build);
        return fail(EINVAL,
                    "build ID mismatch: %s has %s, but the recorded %s has %s. It is from "
                    "another build.",
                    m->wrong_build, *m->wrong_id ? m->wrong_id : "none", module->name,
                    module->build_id);
    }
    return any ? 0 : fail(ENOENT, "no file in %s has the build ID of a recorded module", folder);
}

int symbol_folder_match(struct ownperf_profile *p, const char *folder)
{
    scoped_free struct match *matches = calloc(p->code.modules.count, sizeof *matches);
    if (!matches)
        return fail_memory();
    FTS *tree = access(folder, R_OK) ? NULL
                                     : fts_open((char *[]){(char *)folder, NULL},
                                                FTS_COMFOLLOW | FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return fail_errno("cannot read symbols from %s", folder);

    int err = 0, shortage = 0;
    for (FTSENT *entry; !err && (entry = try_lookup(&shortage, fts_read(tree)));)
        if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
            err = try_file(p, entry->fts_path, matches);
        else
            keep_shortage(&shortage, entry->fts_errno);
    fts_close(tree);
    err = err ?: fail_reading(shortage, folder);
    return err ?: check_matches(p, folder, matches);
}
