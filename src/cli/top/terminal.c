#include "terminal.h"

#define NCURSES_NOMACROS 1
#include <curses.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "../cli.h"

/* Linked, it would add to every start of the command. */
#define LIBRARY "libncursesw.so.6"
// clang-format off
#define FUNCTIONS(EACH)                                                                          \
    EACH(cbreak) EACH(clearok) EACH(curs_set) EACH(endwin) EACH(getmaxx) EACH(getmaxy)           \
    EACH(has_colors) EACH(init_pair) EACH(keypad) EACH(newterm) EACH(newwin) EACH(nodelay)       \
    EACH(noecho) EACH(set_escdelay) EACH(start_color) EACH(tigetstr) EACH(use_default_colors)    \
    EACH(use_env) EACH(resizeterm) EACH(waddnstr) EACH(wattr_set) EACH(werase) EACH(wgetch)      \
    EACH(wmove) EACH(wrefresh) EACH(wresize)
// clang-format on

#define DECLARE(name) __typeof__(name) *(name);
static struct {
    FUNCTIONS(DECLARE)
} nc;

enum {
    ESCAPE_DELAY_MS = 50, /* after which Escape is a key of its own */
    CONTROL_L = 12,
};

static const struct {
    attr_t attributes;
    short colour; /* -1: the terminal's own */
} styles[] = {
    [STYLE_PLAIN] = {A_NORMAL, -1},         [STYLE_TITLE] = {A_BOLD, -1},
    [STYLE_HEADING] = {A_BOLD, COLOR_CYAN}, [STYLE_SELECTED] = {A_REVERSE, -1},
    [STYLE_WARNING] = {A_BOLD, COLOR_RED},
};

static WINDOW *window;
static FILE *keyboard;
static bool is_coloured;

/* What a signal handler needs to give the terminal back, since it cannot call ncurses. */
static struct termios original_modes;
static char leaving[256];
static volatile sig_atomic_t leaving_size;

static sigset_t waiting_mask;
static sighandler_t original_suspension;
static volatile sig_atomic_t is_asked_to_suspend;

bool terminal_load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    bool found = library;
#define FIND(name) found = found && (nc.name = dlsym(library, #name));
    FUNCTIONS(FIND)
    return found || cli_fail(false, "printing plain tables: %s\nInstall ncurses.", dlerror());
}

/* Signals: safe. It runs once, and the signal then ends the process. */
static void on_fatal_signal(int number)
{
    if (leaving_size) {
        (void)!write(STDOUT_FILENO, leaving, leaving_size);
        tcsetattr(STDOUT_FILENO, TCSANOW, &original_modes);
    }
    raise(number);
}

static void prepare_for_fatal_signals(void)
{
    static const char *const capabilities[] = {"rmkx", "cnorm", "op", "rmso", "rmcup"};
    size_t size = 0;
    for (size_t i = 0; i < CLI_COUNT(capabilities); i++) {
        const char *text = nc.tigetstr(capabilities[i]) ?: "";
        size_t length = strcspn(text, "$"); /* which begins a delay */
        if (size + length <= sizeof leaving)
            size = (char *)mempcpy(leaving + size, text, length) - leaving;
    }
    leaving_size = (int)size;

    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND}, old;
    for (int number = 1; number < NSIG; number++) {
        bool is_fatal = number != SIGCHLD && number != SIGCONT && number != SIGURG &&
                        number != SIGWINCH && number != SIGTSTP && number != SIGTTIN &&
                        number != SIGTTOU;
        if (is_fatal && sigaction(number, NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(number, &action, NULL);
    }
}

/* ncurses would handle Ctrl-Z, but drops one that comes while it draws. The command would then be
 * stopped, and ownperf not. It leaves alone a handler that is there before it starts. */
static void on_suspension(int number)
{
    is_asked_to_suspend = number;
}

static void take_signals(void)
{
    sigset_t both;
    sigemptyset(&both);
    sigaddset(&both, SIGWINCH);
    sigaddset(&both, SIGTSTP);
    sigprocmask(SIG_BLOCK, &both, &waiting_mask);
    original_suspension = signal(SIGTSTP, on_suspension);
}

static void give_signals_back(void)
{
    signal(SIGTSTP, original_suspension);
    sigprocmask(SIG_SETMASK, &waiting_mask, NULL);
}

/* The next refresh takes the terminal over again. */
static void suspend(void)
{
    is_asked_to_suspend = 0;
    nc.endwin();
    give_signals_back();
    raise(SIGTSTP);
    take_signals();
    nc.wrefresh(window);
}

static void start_colours(void)
{
    const char *no_colour = getenv("NO_COLOR");
    is_coloured = !(no_colour && *no_colour) && nc.has_colors() && nc.start_color() == OK &&
                  nc.use_default_colors() == OK;
    for (size_t i = 1; is_coloured && i < CLI_COUNT(styles); i++)
        nc.init_pair((short)i, styles[i].colour, -1);
}

static bool start_ncurses(void)
{
    /* Standard input may be the command's data. */
    keyboard = isatty(STDIN_FILENO) ? stdin : fopen("/dev/tty", "re");
    if (!keyboard || tcgetattr(STDOUT_FILENO, &original_modes))
        return cli_fail(false, "printing plain tables: cannot read the terminal's keys: %m");
    setlocale(LC_CTYPE, "");
    nc.use_env(false); /* terminal_erase() sets the size, which LINES and COLUMNS must not fix */
    if (!nc.newterm(NULL, stdout, keyboard))
        return cli_fail(false, "printing plain tables: ncurses does not know TERM=%s.",
                        getenv("TERM"));
    if (!nc.tigetstr("cup") || !(window = nc.newwin(0, 0, 0, 0))) {
        nc.endwin();
        return cli_fail(false, "printing plain tables: cannot draw on this terminal.");
    }
    return true;
}

bool terminal_open(void)
{
    take_signals();
    if (!start_ncurses()) {
        give_signals_back();
        return false;
    }
    prepare_for_fatal_signals();
    start_colours();
    nc.cbreak(); /* which leaves Ctrl-C and Ctrl-Z as they are */
    nc.noecho();
    nc.keypad(window, true);
    nc.nodelay(window, true);
    nc.set_escdelay(ESCAPE_DELAY_MS);
    nc.curs_set(0);
    return true;
}

void terminal_close(void)
{
    nc.endwin();
    fflush(stdout);
    leaving_size = 0;
    give_signals_back();
}

int terminal_fd(void)
{
    return fileno(keyboard);
}

const sigset_t *terminal_waiting_mask(void)
{
    return &waiting_mask;
}

int terminal_key(void)
{
    static const int keys[][2] = {
        {KEY_UP, PRESSED_UP},         {KEY_DOWN, PRESSED_DOWN},
        {KEY_LEFT, PRESSED_LEFT},     {KEY_RIGHT, PRESSED_RIGHT},
        {KEY_PPAGE, PRESSED_PAGE_UP}, {KEY_NPAGE, PRESSED_PAGE_DOWN},
        {KEY_HOME, PRESSED_HOME},     {KEY_END, PRESSED_END},
        {KEY_ENTER, PRESSED_ENTER},   {KEY_BACKSPACE, PRESSED_BACKSPACE},
        {'\r', PRESSED_ENTER},        {'\b', PRESSED_BACKSPACE},
    };
    if (is_asked_to_suspend) {
        suspend();
        return PRESSED_OTHER;
    }
    int key = nc.wgetch(window);
    if (key == ERR)
        return 0;
    if (key == CONTROL_L)
        nc.clearok(window, true);
    for (size_t i = 0; i < CLI_COUNT(keys); i++)
        if (keys[i][0] == key)
            return keys[i][1];
    return key && key < PRESSED_UP ? key : PRESSED_OTHER;
}

int terminal_erase(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col &&
        (size.ws_row != nc.getmaxy(window) || size.ws_col != nc.getmaxx(window))) {
        nc.resizeterm(size.ws_row, size.ws_col);
        nc.wresize(window, size.ws_row, size.ws_col);
    }
    nc.werase(window);
    return nc.getmaxy(window);
}

int terminal_put(int line, enum style style, const char *text)
{
    const char *at = text;
    int room = nc.getmaxx(window);
    if (nc.wmove(window, line, 0) == ERR)
        return (int)strlen(text);
    nc.wattr_set(window, styles[style].attributes, (short)(is_coloured ? style : 0), NULL);
    while (*at && *at != '\n') {
        wchar_t character;
        int size = (int)mbrtowc(&character, at, strnlen(at, MB_CUR_MAX), &(mbstate_t){0});
        int width = size > 0 ? wcwidth(character) : -1;
        bool is_printable = width >= 0;
        if ((room -= is_printable ? width : 1) < 0)
            break;
        nc.waddnstr(window, is_printable ? at : "?", is_printable ? size : 1);
        at += size > 0 ? size : 1;
    }
    for (; style == STYLE_SELECTED && room > 0; room--)
        nc.waddnstr(window, " ", 1);
    return (int)(at - text);
}

void terminal_show(void)
{
    nc.wrefresh(window);
}
