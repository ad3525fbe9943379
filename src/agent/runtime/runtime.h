/* Writing the process's runtime file, which protocol.h describes: the calls between our files. */
#pragma once

#include "agent/runtime/protocol.h"

/* file.c */

/* Take the lock that all but the thread's own labels need, for the rest of the scope. Defer
 * cancellation around any cancellation point within. */
#define RUNTIME_LOCKED() \
    __attribute__((cleanup(runtime_unlock), unused)) int runtime_guard_ = runtime_lock()
int runtime_lock(void);
void runtime_unlock(const int *guard);

/* NULL until it is first needed, and again after fork. */
extern struct runtime_file *_Atomic runtime_file;

/* Without the lock: whether a collector may be reading, or would be if there were a runtime file.
 */
bool runtime_may_have_readers(void);

void runtime_notify_subscribers(void);

/* Make the runtime file unless it is there. */
int runtime_file_open(void);

/* Before the calling thread's ID goes into the runtime file: see THREAD_MARKER_OFFSET. */
void runtime_mark_thread(void);

/* NULL and errno on failure. */
void *runtime_file_map(uint64_t offset, size_t size);

/* journal.c */

/* Map the journals of a runtime file that is being made, and publish the first snapshot. */
int journal_open(struct runtime_file *made, void *first, void *second, size_t mapped);

/* Record a change that has been made to the private state, and that makes a snapshot `growth`
 * bytes longer. On failure readers forget everything until a later change succeeds. */
int journal_add(const struct record *change, int64_t growth);

/* The same in two steps, for a record that is kept nowhere else. The first changes nothing. */
int journal_reserve(uint32_t size, struct record **record, uint32_t *offset);
int journal_commit(uint32_t size, int64_t growth);

/* For the two functions that make a snapshot. Returns the copy. `offset` may be NULL. */
void *journal_keep(const void *record, uint32_t size, uint32_t *offset);

void journal_before_fork(void);

/* In the child of a process with a runtime file. `make_file` calls journal_open(). */
int journal_pass_to_child(int64_t growth, int (*make_file)(void));

/* code.c */

/* `previous` is the generation in which the code's records lie until then. */
void code_snapshot(const uint8_t *previous);

/* Remove all code without recording that in the journal. Returns the bytes that a snapshot saves.
 */
uint64_t code_forget(void);

/* labels.c */
void labels_snapshot(void);

/* Before and after the child has a runtime file of its own. The first returns a `growth`. */
int64_t labels_forget_in_child(void);
void labels_resume_in_child(void);

/* requests.c */
void requests_forget_in_child(void);
