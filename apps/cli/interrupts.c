/* Ctrl-C and SIGTERM. */
#include <poll.h>
#include <signal.h>

#include "cli.h"

static volatile sig_atomic_t interrupted;

static void on_interrupt(int signal) {
    interrupted = signal;
}

void catch_interrupts(void) {
    const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
}

void catch_stops(void) {
    const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int take_interrupt(void) {
    const int was = interrupted;
    if (was)
        interrupted = 0;
    return was;
}

/* The timeout catches a signal that came just before the poll, or went to another thread. */
bool wait_for_input(int fd) {
    struct pollfd input = {.fd = fd, .events = POLLIN};
    for (bool ready = false; !interrupted; ready = poll(&input, 1, 100) > 0)
        if (ready)
            return true;
    return false;
}
