/* --listen and its companions: where a server listens, and whom it answers. */
#pragma once

#include <getopt.h>
#include <stdbool.h>

#define TOKEN_VARIABLE "OWNPERF_TOKEN"

enum {
    TOKEN_MAX = 1024,
    HOST_MAX = 256,
};

struct listener {
    const char *address, *token_file;
    bool no_auth;

    /* Set by listener_open(). */
    int fd;
    char token[TOKEN_MAX + 1]; /* "": none */
    char host[HOST_MAX];       /* as it was given */
    char url[128];
    bool chose_port; /* port 0 was given, so only `url` tells it */
};

/* Whether this is --listen, --token-file or --no-auth, which is then taken. */
bool listener_take_option(struct listener *listener, int option);

/* Check the options and bind. It takes the token out of the environment. Without an address it only
 * checks that nothing else was given. False, after a message, on failure. */
bool listener_open(struct listener *listener);

/* With neither a token nor --no-auth, it is on loopback and answers only its own user and root. */
static inline bool listener_is_private(const struct listener *listener)
{
    return !*listener->token && !listener->no_auth;
}

bool listener_token_is(const struct listener *listener, const char *text);

/* Whether to answer a request with this Host header, which may be NULL. A web page can reach
 * loopback by pointing a name of its own there, and the browser would then let it read the answer.
 */
bool listener_answers_host(const struct listener *listener, const char *header);
