/* The terminal, as lines of text to draw and keys to read. This is all that `top` asks of ncurses.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

enum style {
    STYLE_PLAIN,
    STYLE_TITLE,
    STYLE_HEADING,
    STYLE_SELECTED,
    STYLE_WARNING,
};

/* Any other key is its byte. */
enum {
    PRESSED_ENTER = '\n',
    PRESSED_ESCAPE = 27,
    PRESSED_BACKSPACE = 127,
    PRESSED_UP = 256,
    PRESSED_DOWN,
    PRESSED_LEFT,
    PRESSED_RIGHT,
    PRESSED_PAGE_UP,
    PRESSED_PAGE_DOWN,
    PRESSED_HOME,
    PRESSED_END,
    PRESSED_OTHER, /* or the terminal has changed its size */
};

/* Load ncurses. These two return false after saying why there will be plain tables instead. */
bool terminal_load(void);

/* Take over standard output's terminal, until terminal_close() or a fatal signal. */
bool terminal_open(void);
void terminal_close(void);

/* Readable when a key has been pressed. */
int terminal_fd(void);

/* The mask to give ppoll(). A change of size and Ctrl-Z are blocked at all other times, so that
 * they interrupt the wait and cannot come just before it. */
const sigset_t *terminal_waiting_mask(void);

/* The next key, or 0 if none waits. Call it after an interrupted wait too. */
int terminal_key(void);

/* Begin a new picture, and return its number of lines. */
int terminal_erase(void);

/* What does not fit is cut off. Returns the number of bytes that did. */
int terminal_put(int line, enum style style, const char *text);

void terminal_show(void);
