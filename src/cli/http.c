#include "http.h"

#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cli.h"
#include "peer.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

enum {
    LAST_ANSWERS_MS = 5000
};

struct http_server {
    struct MHD_Daemon *daemon;
    const struct listener *listener;
    const struct http_page *pages;
    void *context;
    int stop_fd;
    int start_error; /* the errno value that came with a NULL `daemon` */
    _Atomic int answering;
};

struct http_request {
    struct http_server *server;
    struct MHD_Connection *connection;
    const struct http_page *page;
    bool is_head;
    char refusal[1200];
};

/* The library brings TLS with it. Linked, that would add 4 ms to every start of the command. */
#define LIBRARY "libmicrohttpd.so.12"
// clang-format off
#define FUNCTIONS(EACH)                                                              \
    EACH(add_response_header) EACH(basic_auth_get_username_password)                 \
    EACH(create_response_from_buffer) EACH(destroy_response) EACH(free)              \
    EACH(get_connection_info) EACH(lookup_connection_value) EACH(queue_response)     \
    EACH(start_daemon) EACH(stop_daemon)
// clang-format on

#define DECLARE(name) __typeof__(MHD_##name) *(name);
static struct {
    FUNCTIONS(DECLARE)
} mhd;

bool http_load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    bool found = library;
#define FIND(name) found = found && (mhd.name = dlsym(library, "MHD_" #name));
    FUNCTIONS(FIND)
    return found || cli_fail(false, "cannot serve HTTP: %s\nInstall libmicrohttpd.", dlerror());
}

const char *http_argument(const struct http_request *request, const char *name)
{
    return mhd.lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

static const char *header(const struct http_request *request, const char *name)
{
    return mhd.lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

static int socket_of(const struct http_request *request)
{
    const union MHD_ConnectionInfo *info =
        mhd.get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info ? info->connect_fd : -1;
}

void http_wait(const struct http_request *request, double seconds)
{
    struct pollfd polls[] = {{request->server->stop_fd, POLLIN, 0},
                             {socket_of(request), POLLRDHUP, 0}};
    if (!request->is_head)
        TEMP_FAILURE_RETRY(poll(polls, 2, (int)(seconds * 1000)));
}

int http_refuse(struct http_request *request, int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(request->refusal, sizeof request->refusal - 1, format, args);
    va_end(args);
    strcat(request->refusal, "\n");
    return status;
}

/* `go tool pprof` can send no bearer token, but does send a URL's password. */
static bool is_authorized(const struct http_request *request)
{
    const struct listener *listener = request->server->listener;
    const char *given = header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!*listener->token)
        return true;
    if (given && !strncasecmp(given, "Bearer ", 7))
        return listener_token_is(listener, given + 7);

    char *password = NULL;
    mhd.free(mhd.basic_auth_get_username_password(request->connection, &password));
    bool good = password && listener_token_is(listener, password);
    mhd.free(password);
    return good;
}

static bool has_body(const struct http_request *request)
{
    return header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING) ||
           strtoull(header(request, MHD_HTTP_HEADER_CONTENT_LENGTH) ?: "", NULL, 10);
}

#define HOW_TO_ADMIT                                                                         \
    "start ownperf with --token-file FILE and send that token, or with --no-auth to answer " \
    "every user."

/* Returns 0 for our own user and for root. */
static int check_user(struct http_request *request)
{
    uid_t user;
    bool is_known = peer_user(socket_of(request), &user);
    if (!is_known && (errno == ENOMEM || errno == EMFILE || errno == ENFILE || errno == ENOBUFS))
        return http_refuse(request, MHD_HTTP_INTERNAL_SERVER_ERROR,
                           "Cannot tell who is asking: %m");
    if (!is_known)
        return http_refuse(request, MHD_HTTP_FORBIDDEN,
                           "This server answers only its own user and root, and cannot tell who "
                           "is asking (socket diagnostics: %m). Instead, " HOW_TO_ADMIT);
    if (user != 0 && user != geteuid())
        return http_refuse(request, MHD_HTTP_FORBIDDEN,
                           "This server answers only its own user and root, and you are user %u. "
                           "Ask as one of those, or " HOW_TO_ADMIT,
                           user);
    return 0;
}

/* Returns 0 if the request may go on. */
static int check_request(struct http_request *request, const char *method)
{
    int status = listener_is_private(request->server->listener) ? check_user(request) : 0;
    if (status)
        return status;
    if (!listener_answers_host(request->server->listener, header(request, MHD_HTTP_HEADER_HOST)))
        return http_refuse(request, MHD_HTTP_FORBIDDEN,
                           "Ask for localhost or an IP address, or start ownperf with "
                           "--token-file or --no-auth.");
    if (!is_authorized(request))
        return http_refuse(request, MHD_HTTP_UNAUTHORIZED,
                           "Send the token, as \"Authorization: Bearer TOKEN\".");
    if (!request->is_head && strcmp(method, MHD_HTTP_METHOD_GET) != 0)
        return http_refuse(request, MHD_HTTP_METHOD_NOT_ALLOWED, "Only GET and HEAD are served.");
    if (has_body(request))
        return http_refuse(request, MHD_HTTP_CONTENT_TOO_LARGE, "A request may have no body.");
    return 0;
}

/* Whether `path` is a folder that the page is in. */
static bool is_above(const char *path, const char *page)
{
    size_t length = strlen(path);
    length -= length && path[length - 1] == '/';
    return !strncmp(path, page, length) && page[length] == '/';
}

static int write_page(struct http_request *request, const char *path, FILE *out)
{
    const struct http_server *server = request->server;
    bool listed = false;
    for (const struct http_page *page = server->pages; page->path; page++)
        if (!strcmp(path, page->path))
            return (request->page = page)->write(server->context, request, out);
    for (const struct http_page *page = server->pages; page->path; page++)
        if (is_above(path, page->path))
            listed = fprintf(out, "%-22s %s\n", page->path, page->summary) > 0;
    return listed ? MHD_HTTP_OK
                  : http_refuse(request, MHD_HTTP_NOT_FOUND, "No such page. / lists them.");
}

static void add_headers(const struct http_request *request, int status, struct MHD_Response *r)
{
    const struct http_page *page = status == MHD_HTTP_OK ? request->page : NULL;
    mhd.add_response_header(r, "Content-Type", page ? page->content_type : PLAIN_TEXT);
    mhd.add_response_header(r, "X-Content-Type-Options", "nosniff");
    mhd.add_response_header(r, "Cache-Control", "no-store");
    if (page && page->attachment) {
        char value[128];
        snprintf(value, sizeof value, "attachment; filename=\"%s\"", page->attachment);
        mhd.add_response_header(r, "Content-Disposition", value);
    }
    /* With this, `go tool pprof` shows the body. */
    if (status != MHD_HTTP_OK)
        mhd.add_response_header(r, "X-Go-Pprof", "1");
    if (status == MHD_HTTP_UNAUTHORIZED)
        mhd.add_response_header(r, "WWW-Authenticate", "Bearer realm=\"ownperf\"");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        mhd.add_response_header(r, "Allow", "GET, HEAD");
}

/* Takes over `body`. */
static enum MHD_Result send_answer(struct http_request *request, int status, char *body,
                                   size_t size)
{
    struct MHD_Response *response =
        status == MHD_HTTP_OK
            ? mhd.create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE)
            : mhd.create_response_from_buffer(strlen(request->refusal), request->refusal,
                                              MHD_RESPMEM_MUST_COPY);
    if (status != MHD_HTTP_OK || !response)
        free(body);
    if (!response)
        return MHD_NO;
    add_headers(request, status, response);
    enum MHD_Result result = mhd.queue_response(request->connection, status, response);
    mhd.destroy_response(response);
    return result;
}

/* Called when the headers have come, and again when the request is whole. An answer to the first
 * call closes the connection, with any body unread. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_size, void **state)
{
    (void)version, (void)upload, (void)upload_size;
    struct http_request request = {context, connection,
                                   .is_head = !strcmp(method, MHD_HTTP_METHOD_HEAD)};
    if (!*state) {
        *state = context;
        request.server->answering++;
        int status = check_request(&request, method);
        return status ? send_answer(&request, status, NULL, 0) : MHD_YES;
    }

    char *body = NULL;
    size_t size = 0;
    FILE *out;
    int err = ownperf_output_open_memory(&body, &size, &out);
    int status = err ? 0 : write_page(&request, path, out);
    if (err || fclose(out))
        status = http_refuse(&request, MHD_HTTP_INTERNAL_SERVER_ERROR, "Out of memory.");
    return send_answer(&request, status, body, size);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode code)
{
    (void)connection, (void)code;
    struct http_server *server = context;
    server->answering -= *state != NULL;
}

/* On a thread of its own, whose CPUs and priority the daemon's threads inherit. */
static void *start_daemon(void *argument)
{
    struct http_server *server = argument;
    ownperf_thread_housekeeping();
    errno = 0;
    /* clang-format off */
    server->daemon = mhd.start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, server,
        MHD_OPTION_LISTEN_SOCKET, server->listener->fd,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)HTTP_CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HTTP_REQUEST_BYTES_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)HTTP_IDLE_SECONDS,
        MHD_OPTION_END);
    /* clang-format on */
    server->start_error = errno;
    return NULL;
}

/* Returns 0 or an errno value. */
static int start(struct http_server *server)
{
    server->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (server->stop_fd < 0)
        return errno;

    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread, NULL, start_daemon, server);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code)
        return code;
    pthread_join(thread, NULL);
    if (server->daemon)
        return 0;
    /* A failure of libmicrohttpd's pthread_create() need not set errno. */
    return server->start_error ?: EAGAIN;
}

struct http_server *http_start(const struct listener *listener, const struct http_page *pages,
                               void *context)
{
    struct http_server *server = malloc(sizeof *server);
    if (server)
        *server = (struct http_server){.listener = listener, .pages = pages, .context = context};
    int code = server ? start(server) : ENOMEM;
    if (!code)
        return server;
    cli_fail(0, "cannot serve %s: %s", listener->url, strerror(code));
    http_stop(server);
    return NULL;
}

void http_stop(struct http_server *server)
{
    if (!server)
        return;
    if (server->daemon) {
        eventfd_write(server->stop_fd, 1);
        for (int waited = 0; server->answering && waited < LAST_ANSWERS_MS; waited += 5)
            poll(NULL, 0, 5);
        mhd.stop_daemon(server->daemon);
    }
    if (server->stop_fd >= 0)
        close(server->stop_fd);
    free(server);
}
