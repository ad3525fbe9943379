#include "analysis/module_files.h"

#include <string.h>
#include <sys/stat.h>

#include "os/clock.h"
#include "symbols/source_file.h"

int module_search_start(struct ownperf_profile *p, const struct ownperf_load_options *options)
{
    struct module_search *search = &p->code.search;
    search->flags = options->flags;
    if (options->source_map) {
        if (source_map_check(options->source_map))
            return -EINVAL;
        if (!(search->source_map = intern(&p->strings, options->source_map)))
            return fail_memory();
    }
    if (!options->symbols)
        return 0;
    if (!(search->folder = intern(&p->strings, options->symbols)))
        return fail_memory();
    return symbol_folder_match(p, search->folder);
}

/* The file at the recorded path, if it is still the one that ran. */
static void open_original(const struct ownperf_profile *p, const struct profile_module *module,
                          struct module_files *s)
{
    struct elf_file *file = &s->program;
    struct stat st;
    if (module->path[0] != '/' || !elf_file_open(file, module->path))
        return;
    s->was_rebuilt = strcmp(file->build_id, module->build_id) != 0;
    if (!s->was_rebuilt && *module->build_id)
        return;
    /* Without a build ID, it must at least be older than the recording. */
    if (!s->was_rebuilt && module->kind == MODULE_ELF &&
        try_lookup(&file->error, fstat(file->fd, &st) == 0) &&
        st.st_ctim.tv_sec * NS_PER_S + st.st_ctim.tv_nsec < p->origin.unix_time)
        return;
    s->was_rebuilt &= *module->build_id && lines_present(file);
    elf_file_close(file);
}

int module_files_open(struct module_files *s, const struct ownperf_profile *p, uint32_t index,
                      unsigned needs)
{
    const struct profile_module *module = &p->code.modules.at[index];
    const struct module_search *search = &p->code.search;
    if (!index || module->kind >= MODULE_KERNEL)
        return 0;
    s->wants_lines = !(search->flags & OWNPERF_LOAD_NO_DEBUG_INFO) && !module->is_passed_over;
    if (!s->wants_lines && !module->given_path && !(needs & MODULE_NEEDS_CODE))
        return 0;

    s->search = (struct debug_search){search->folder, !(search->flags & OWNPERF_LOAD_FOR_SUMMARY)};
    open_original(p, module, s);
    /* A search that has failed once is not made again, since it may wait for a server. */
    if (module->given_path)
        elf_file_open(&s->debug, module->given_path);
    else if (s->wants_lines && !lines_present(&s->program) &&
             !debug_file_by_build_id(&s->debug, module->build_id, "") &&
             !(s->program.elf && debug_file_by_link(&s->debug, &s->program, module->path, "")) &&
             !module->absent)
        debug_file_download(&s->debug, &s->search, module->build_id);

    int err = s->program.error ?: s->debug.error;
    const struct elf_file *described = lines_present(&s->debug) ? &s->debug : &s->program;
    if (!err && s->wants_lines && lines_present(described))
        err = lines_open(&s->lines, described, module->path, &s->search);
    /* A summary follows its recording at once, which has had the names of this very file. */
    bool has_no_more_names =
        search->flags & OWNPERF_LOAD_FOR_SUMMARY && module->kind == MODULE_ELF && !s->debug.elf;
    if (err || !(needs & MODULE_NEEDS_NAMES) || has_no_more_names)
        return err;
    err = symtab_add_file(&s->symbols, &s->program);
    err = err ?: symtab_add_file(&s->symbols, &s->debug);
    symtab_sort(&s->symbols);
    return err ?: symtab_find_labels(&s->symbols, s->program.elf ? &s->program : &s->debug);
}

void module_files_close(struct module_files *s)
{
    lines_close(&s->lines);
    symtab_free(&s->symbols);
    elf_file_close(&s->debug);
    elf_file_close(&s->program);
}

const char *source_place_path(const struct source_place *place, struct intern *strings)
{
    char path[2 * PATH_MAX];
    bool relative =
        place->file && place->file[0] != '/' && place->folder && place->folder[0] == '/';
    snprintf(path, sizeof path, "%s%s%s", relative ? place->folder : "", relative ? "/" : "",
             place->file ?: "");
    return intern_printable(strings, path);
}
