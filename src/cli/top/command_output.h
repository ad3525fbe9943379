/* While the screen is open, a command cannot share the terminal. It gets no input from there, and
 * what it would write there goes into a pipe. The end of that is kept, and printed afterwards. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Call these two just before and after starting the command. The first returns false after a
 * message. */
bool command_output_divert(void);
void command_output_restore(void);

/* Readable when there is something to take. -1 if there can be no more. */
int command_output_fd(void);
void command_output_take(void);

/* The latest line that is not empty, or "". It ends at a newline or a NUL. */
const char *command_output_last_line(void);

/* Print what was kept. From then on, all that is taken is printed at once. */
void command_output_release(void);

/* Take output until the command has ended, or for about so many seconds unless that is 0. The
 * command is not reaped. */
void command_output_follow(pid_t command, int seconds);

/* If the command has left children that can still write, leave a `cat` to print that. They would
 * otherwise die of SIGPIPE. */
void command_output_hand_on(void);
