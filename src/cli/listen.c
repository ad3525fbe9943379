#include "listen.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "http.h"

#define SPACES " \t\r\n"

bool listener_take_option(struct listener *l, int option)
{
    if (option == OPTION_LISTEN)
        l->address = optarg;
    else if (option == OPTION_TOKEN_FILE)
        l->token_file = optarg;
    else if (option == OPTION_NO_AUTH)
        l->no_auth = true;
    else
        return false;
    return true;
}

/* Copy `text` without the spaces around it. False if it does not fit. */
static bool copy_trimmed(char *out, size_t size, const char *text)
{
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    return snprintf(out, size, "%.*s", (int)length, text) < (int)size;
}

static bool keep_token(struct listener *l, const char *text, const char *source)
{
    if (!copy_trimmed(l->token, sizeof l->token, text))
        return cli_fail(false, "the token in %s is longer than %d bytes.", source, TOKEN_MAX);
    bool plain = *l->token;
    for (const char *c = l->token; *c; c++)
        plain &= isgraph((unsigned char)*c) != 0;
    return plain || cli_fail(false,
                             "%s must hold a token: one word of printable ASCII, such as "
                             "`openssl rand -hex 16` gives.",
                             source);
}

static bool read_token(struct listener *l)
{
    const char *variable = getenv(TOKEN_VARIABLE);
    if (l->no_auth && l->token_file)
        return cli_fail(false, "give either --token-file or --no-auth, not both.");
    if (!l->token_file)
        return l->no_auth || !variable || keep_token(l, variable, "$" TOKEN_VARIABLE);

    char text[4 * TOKEN_MAX] = "";
    FILE *file = fopen(l->token_file, "re");
    size_t size = file ? fread(text, 1, sizeof text - 1, file) : 0;
    bool good = (file && !ferror(file)) ||
                cli_fail(false, "cannot read the token in %s: %m", l->token_file);
    if (file)
        fclose(file);
    return good && keep_token(l, size == strlen(text) ? text : "", l->token_file);
}

/* Cut "HOST", "HOST:PORT" or "[HOST]:PORT" in place. *port is NULL if there is none. */
static char *split_host(char *text, char **port)
{
    char *close = *text == '[' ? strchr(text, ']') : NULL, *colon = strchr(close ?: text, ':');
    *port = colon ? colon + 1 : NULL;
    if (colon)
        *colon = '\0';
    if (!close || close[1])
        return text;
    *close = '\0';
    return text + 1;
}

static const char *resolver_error(int code)
{
    return code == EAI_SYSTEM ? strerror(errno) : gai_strerror(code);
}

static bool resolve(struct listener *l, struct addrinfo **found)
{
    char text[HOST_MAX], *port, *host = text;
    bool fits = copy_trimmed(text, sizeof text, l->address);
    if (*text && text[strlen(text) - 1] == '/')
        text[strlen(text) - 1] = '\0';
    host = split_host(host + (strncasecmp(text, "http://", 7) ? 0 : 7), &port);
    strcpy(l->host, port ? host : "127.0.0.1");
    port = port ?: host;
    if (!fits || !*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > 65535)
        return cli_fail(false,
                        "--listen takes PORT, HOST:PORT or [IPV6]:PORT, with a port up to 65535, "
                        "not \"%s\".",
                        l->address);

    l->chose_port = strtoul(port, NULL, 10) == 0;
    struct addrinfo hints = {AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    /* A resolver may know "localhost" as ::1 alone, or not at all. */
    const char *name = strcasecmp(l->host, "localhost") ? l->host : "127.0.0.1";
    int code = getaddrinfo(*name ? name : NULL, port, &hints, found);
    return !code ||
           cli_fail(false, "cannot listen on \"%s\": %s.", l->address, resolver_error(code));
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static bool check_exposure(const struct listener *l, const struct addrinfo *found)
{
    for (; found && listener_is_private(l); found = found->ai_next)
        if (!is_loopback(found->ai_addr))
            return cli_fail(false,
                            "\"%s\" is not loopback, so others could read the program's "
                            "function names and figures there. Require a bearer token with "
                            "--token-file FILE or $" TOKEN_VARIABLE ", or accept that with "
                            "--no-auth.",
                            l->address);
    return true;
}

static int bind_to(const struct addrinfo *a)
{
    int fd = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1, off = 0;
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (a->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (!bind(fd, a->ai_addr, a->ai_addrlen) && !listen(fd, 2 * HTTP_CONNECTIONS_MAX))
        return fd;
    int error = errno;
    close(fd);
    return -error;
}

static bool bind_first(struct listener *l, const struct addrinfo *found)
{
    l->fd = -EAFNOSUPPORT;
    /* For every address, IPv6's socket serves IPv4 as well. */
    for (const struct addrinfo *a = found; !*l->host && a && l->fd < 0; a = a->ai_next)
        if (a->ai_family == AF_INET6)
            l->fd = bind_to(a);
    for (const struct addrinfo *a = found; a && l->fd < 0 && l->fd != -EADDRINUSE; a = a->ai_next)
        l->fd = bind_to(a);
    return l->fd >= 0 || cli_fail(false, "cannot listen on \"%s\": %s. Choose another %s.",
                                  l->address, strerror(-l->fd),
                                  l->fd == -EADDRINUSE || l->fd == -EACCES ? "port" : "address");
}

static bool set_url(struct listener *l)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[80] = "", port[8] = "";
    if (getsockname(l->fd, (struct sockaddr *)&address, &size))
        return cli_fail(false, "cannot tell which address \"%s\" has got: %m", l->address);
    int code = getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                           NI_NUMERICHOST | NI_NUMERICSERV);
    if (code)
        return cli_fail(false, "cannot tell which address \"%s\" has got: %s", l->address,
                        resolver_error(code));
    snprintf(l->url, sizeof l->url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host,
             port);
    return true;
}

bool listener_open(struct listener *l)
{
    l->fd = -1;
    if (!l->address)
        return (!l->token_file && !l->no_auth) ||
               cli_fail(false, "--token-file and --no-auth go with --listen.");
    struct addrinfo *found = NULL;
    bool good = http_load() && read_token(l) && resolve(l, &found) && check_exposure(l, found) &&
                bind_first(l, found);
    if (found)
        freeaddrinfo(found);
    unsetenv(TOKEN_VARIABLE);
    return good && set_url(l);
}

/* Takes as long wherever the two differ. */
bool listener_token_is(const struct listener *l, const char *text)
{
    char given[sizeof l->token] = "";
    volatile unsigned char difference = !copy_trimmed(given, sizeof given, text);
    for (size_t i = 0; i < sizeof given; i++)
        difference |= given[i] ^ l->token[i];
    return !difference;
}

bool listener_answers_host(const struct listener *l, const char *header)
{
    char text[HOST_MAX], *port;
    struct in6_addr number;
    if (!listener_is_private(l) || !header)
        return true;
    if (!copy_trimmed(text, sizeof text, header))
        return false;
    const char *host = split_host(text, &port), *dot = strrchr(host, '.');
    return !dot || !strcasecmp(dot, ".localhost") || !strcasecmp(host, l->host) ||
           inet_pton(AF_INET, host, &number) == 1 || inet_pton(AF_INET6, host, &number) == 1;
}
