#include "recording/pieces.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "recording/access.h"
#include "recording/folder.h"

#define PREFIX "piece-"
#define NEXT_NAME ".piece-next"
#define REMOVING_NAME ".piece-gone"

/* 0 if it is no piece's name. */
static uint32_t number_of(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return 0;
    const char *digits = name + strlen(PREFIX);
    size_t count = strspn(digits, "0123456789");
    bool as_spelled = count == 6 || (count > 6 && count < 10 && *digits != '0');
    return as_spelled && !digits[count] ? strtoul(digits, NULL, 10) : 0;
}

void pieces_name(uint32_t number, char name[PIECE_NAME_MAX])
{
    snprintf(name, PIECE_NAME_MAX, PREFIX "%06u", number);
}

bool pieces_own(const char *name)
{
    return number_of(name) || !strcmp(name, NEXT_NAME) || !strcmp(name, REMOVING_NAME);
}

static int open_folder(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* NULL at the end, when errno is 0, and after a failure. */
static const char *next_entry(DIR *dir)
{
    const struct dirent *entry;
    while (dir && (errno = 0, entry = readdir(dir)))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

static int compare_numbers(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

int pieces_list(int root, struct piece_list *list)
{
    scoped_dir DIR *dir = dir_from_fd(open_folder(root, "."));
    for (const char *entry; (entry = next_entry(dir));)
        if (number_of(entry) && vec_push(&list->numbers, number_of(entry)))
            return -ENOMEM;
    if (errno)
        return fail_errno("cannot list the pieces");
    vec_sort(&list->numbers, compare_numbers);
    return 0;
}

void piece_list_free(struct piece_list *list)
{
    vec_free(&list->numbers);
}

/* What cannot be seen counts as nothing. A shortage is kept in *err. */
static uint64_t size_on_disk(int parent, const char *name, int *err)
{
    struct stat st;
    if (!try_lookup(err, fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0))
        return 0;
    if (!S_ISDIR(st.st_mode))
        return PIECE_FILE_COST + st.st_size;
    uint64_t bytes = PIECE_FILE_COST;
    scoped_dir DIR *dir = dir_from_fd(open_folder(parent, name));
    for (const char *entry; (entry = next_entry(dir));)
        bytes += size_on_disk(dirfd(dir), entry, err);
    keep_shortage(err, errno);
    return bytes;
}

static int remove_all(int parent, const char *name)
{
    scoped_dir DIR *dir = dir_from_fd(open_folder(parent, name));
    for (const char *entry; (entry = next_entry(dir));)
        remove_all(dirfd(dir), entry);
    return unlinkat(parent, name, dir ? AT_REMOVEDIR : 0);
}

/* A piece is left alone if it has been taken away or made read-only, or holds a file that is not
 * ours. */
static int remove_piece(const struct pieces *p, uint32_t number)
{
    char name[PIECE_NAME_MAX];
    pieces_name(number, name);
    scoped_dir DIR *dir = dir_from_fd(open_folder(p->root, name));
    if (!dir && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (dir && access_is_read_only(dirfd(dir)))
        return 0;
    for (const char *entry; (entry = next_entry(dir));)
        if (!folder_owns(entry) && !folder_is_desktop_file(entry))
            return 0;
    /* An errno from readdir() means that not all was seen. */
    bool has_failed = !dir || errno;
    if (!has_failed && renameat(p->root, name, p->root, REMOVING_NAME) == 0)
        has_failed = remove_all(p->root, REMOVING_NAME);
    else if (!has_failed)
        has_failed = errno != ENOENT;
    return has_failed ? fail_errno("cannot remove %s to stay within the size", name) : 0;
}

int pieces_open(struct pieces *p, int root, uint64_t budget)
{
    *p = (struct pieces){.root = root, .budget = budget, .access = access_private()};
    remove_all(root, NEXT_NAME);
    remove_all(root, REMOVING_NAME);
    scoped(piece_list_free) struct piece_list list = {0};
    int err = pieces_list(root, &list), shortage = 0;
    vec_each (number, &list.numbers) {
        char name[PIECE_NAME_MAX];
        pieces_name(*number, name);
        struct piece piece = {*number, size_on_disk(root, name, &shortage)};
        p->older_bytes += piece.bytes;
        p->current.number = *number;
        err = err ?: vec_push(&p->older, piece);
    }
    p->first = p->current.number + 1;
    return err ?: fail_reading(shortage, "the earlier pieces");
}

void pieces_close(struct pieces *p)
{
    if (p->is_hidden)
        remove_all(p->root, NEXT_NAME);
    vec_free(&p->older);
}

int pieces_begin(struct pieces *p)
{
    if (p->current.bytes && p->budget && vec_push(&p->older, p->current))
        return fail_memory();
    p->older_bytes += p->current.bytes;
    p->current = (struct piece){p->current.number + 1, PIECE_FILE_COST};
    p->is_hidden = mkdirat(p->root, NEXT_NAME, PRIVATE_FOLDER) == 0;
    int fd = p->is_hidden ? open_folder(p->root, NEXT_NAME) : -1;
    return fd < 0 ? fail_errno("cannot begin piece %u", p->current.number) : fd;
}

/* A piece is open to those whom the one before it is open to. */
static void grant_access(struct pieces *p)
{
    char name[PIECE_NAME_MAX];
    pieces_name(p->current.number - 1, name);
    scoped_fd int before = open_folder(p->root, name), next = open_folder(p->root, NEXT_NAME);
    if (before >= 0)
        access_inherit(&p->access, before);
    if (next >= 0) {
        access_grant_parts(&p->access, next);
        access_grant_folder(&p->access, next);
    }
}

int pieces_reveal(struct pieces *p)
{
    char name[PIECE_NAME_MAX];
    pieces_name(p->current.number, name);
    if (p->is_hidden)
        grant_access(p);
    if (p->is_hidden && renameat(p->root, NEXT_NAME, p->root, name))
        return fail_errno("cannot create %s", name);
    p->is_hidden = false;
    return 0;
}

int pieces_make_room(struct pieces *p, uint64_t bytes)
{
    size_t gone = 0;
    int err = 0;
    bytes += PIECE_FILE_COST + p->current.bytes;
    while (!err && p->budget && gone < p->older.count && p->older_bytes + bytes > p->budget) {
        p->older_bytes -= p->older.at[gone].bytes;
        err = remove_piece(p, p->older.at[gone++].number);
    }
    if (gone)
        memmove(p->older.at, p->older.at + gone, (p->older.count -= gone) * sizeof *p->older.at);
    return err;
}
