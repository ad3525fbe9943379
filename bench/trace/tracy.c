/* Tracy's zones, as a contender of driver.h. measure.py builds it, and runs it in a network
 * namespace of its own, since the client listens and broadcasts from before main().
 *
 * Without a viewer the client would keep every zone, and pay for fresh memory. So a thread here
 * connects to it over that namespace's loopback, and discards what it sends. */
#include <err.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "trace/driver.h"

enum {
    PORT = 8086,
    TRIES = 1000,
    TRY_MICROSECONDS = 10000,
};

void tracy_zones(int count);
size_t tracy_greeting(char *text);
bool tracy_is_connected(void);

static void zone_batch(void)
{
    tracy_zones(BATCH);
}

static const struct contender zone = {"zone", zone_batch, NULL};

static void bring_up_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (ioctl(fd, SIOCSIFFLAGS, &request))
        err(1, "cannot bring up the loopback interface");
    close(fd);
}

static int connect_to_client(void)
{
    struct sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
    for (int i = 0; i < TRIES; i++) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
            return fd;
        close(fd);
        usleep(TRY_MICROSECONDS);
    }
    err(1, "cannot connect to Tracy's client");
}

static void *discard(void *unused)
{
    static char bytes[1 << 18];
    int fd = connect_to_client();
    if (write(fd, bytes, tracy_greeting(bytes)) < 0)
        err(1, "cannot greet Tracy's client");
    while (read(fd, bytes, sizeof bytes) > 0)
        ;
    return unused;
}

int main(void)
{
    pthread_t viewer;
    bring_up_loopback();
    if (pthread_create(&viewer, NULL, discard, NULL))
        errx(1, "cannot start a thread");
    for (int i = 0; !tracy_is_connected(); i++) {
        if (i == TRIES)
            errx(1, "Tracy's client did not accept the viewer");
        usleep(TRY_MICROSECONDS);
    }
    /* At exit() the client would wait for the viewer's leave. */
    _exit(serve((const struct contender *[]){&zone, NULL}));
}
