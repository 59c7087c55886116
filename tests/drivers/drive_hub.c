/* Runs ead_hub_fetch for tests/hub/test_hub.py.
 *
 *     drive_hub NAME [--no-weights] [--cancel-at BYTES]
 *     drive_hub --is-name TEXT...
 *
 * Prints a line "progress DONE TOTAL WHAT" for each report that differs from the last, then "path PATH". A
 * failure's message goes to standard error, and its status is added to 100 to make the exit code. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "hub/hub.h"
#include "support/short_waits.h"

typedef struct {
    uint64_t cancel_at;
    char last[EAD_PATH_MAX];
} watcher;

static bool watch(void *user, const char *what, uint64_t done, uint64_t total) {
    watcher *w = user;
    char line[sizeof w->last];
    snprintf(line, sizeof line, "progress %" PRIu64 " %" PRIu64 " %s", done, total, what);
    if (strcmp(line, w->last) != 0) {
        puts(line);
        fflush(stdout);
        memcpy(w->last, line, strlen(line) + 1);
    }
    return done < w->cancel_at;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    if (strcmp(argv[1], "--is-name") == 0) {
        for (int i = 2; i < argc; i++)
            puts(ead_hub_is_name(argv[i]) ? "yes" : "no");
        return 0;
    }
    watcher w = {.cancel_at = UINT64_MAX};
    ead_hub_options options = {.weights = true, .progress = watch, .progress_user = &w};
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "--no-weights") == 0)
            options.weights = false;
        else if (strcmp(argv[i], "--cancel-at") == 0 && i + 1 < argc)
            w.cancel_at = strtoull(argv[++i], NULL, 10);
        else
            return 2;
    }
    char path[EAD_PATH_MAX];
    ead_error err;
    ead_status status = ead_hub_fetch(argv[1], &options, path, &err);
    if (status != EAD_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 100 + (int)status;
    }
    printf("path %s\n", path);
    return 0;
}
