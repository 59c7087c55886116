/* The replacements behind faults.h. A whole program gets them through LD_PRELOAD: EADEM_FAULT then holds the
 * fault, and the file EADEM_FAULT_LOG gains the lines "failed CALL" and, at exit, "held BLOCKS FDS".
 * In a program that goes on running, SIGUSR1 logs that line too, and reads the next fault from standard
 * input. */
#undef _FORTIFY_SOURCE /* it defines some of these functions itself */
#include "support/faults.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "support/require.h"

enum { MOST_DESCRIPTORS = 32 };

/* The C library's function of that name. */
#define REAL(name)                                   \
    __extension__({                                  \
        static void *_Atomic found;                  \
        (__typeof__(&(name)))look_up(&found, #name); \
    })

static void *look_up(void *_Atomic *found, const char *name) {
    if (!atomic_load(found))
        atomic_store(found, dlsym(RTLD_NEXT, name));
    return atomic_load(found);
}

static fault_plan plan;
static atomic_bool armed;
static atomic_long passed, blocks, mapped_bytes, background_allocations;
static char first_failed[256];
static int log_fd = -1;
static pthread_t first_thread;
static _Thread_local bool exempt __attribute__((tls_model("initial-exec"))); /* other models allocate */

/* ---- The plan ---- */

fault_plan fault_parse(const char *text) {
    static const char *const kinds[] = {"memory ", "file ", "short ", "signal ", "torn "};
    fault_plan f = {FAULT_MEMORY, 0, false};
    while (strncmp(text, kinds[f.kind], strlen(kinds[f.kind])) != 0)
        REQUIRE(++f.kind <= FAULT_TORN);
    f.at = strtol(text + strlen(kinds[f.kind]), NULL, 10);
    f.lasting = strstr(text, "lasting") != NULL;
    return f;
}

void fault_arm(fault_plan f) {
    plan = f;
    passed = 0;
    armed = f.at >= 0;
}

const char *fault_disarm(void) {
    return atomic_exchange(&armed, false) && passed > plan.at ? first_failed : NULL;
}

fault_holdings fault_held(void) {
    fault_holdings held = {blocks, mapped_bytes, 0};
    struct pollfd all[MOST_DESCRIPTORS];
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        all[fd] = (struct pollfd){.fd = fd};
    REQUIRE(poll(all, MOST_DESCRIPTORS, 0) >= 0);
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        held.descriptors += !(all[fd].revents & POLLNVAL);
    return held;
}

long fault_background_allocations(void) {
    return background_allocations;
}

static void log_line(const char *word, const char *text) {
    char line[sizeof first_failed + 16];
    const int size = snprintf(line, sizeof line, "%s %s\n", word, text);
    REQUIRE(log_fd < 0 || REAL(write)(log_fd, line, (size_t)size) == size);
}

static bool in_background(void) {
    return first_thread && !pthread_equal(pthread_self(), first_thread);
}

/* Counts a call of this kind, and says whether it is to fail. */
static bool strikes(fault_kind kind, const char *call, const char *path) {
    if (!armed || exempt || plan.kind != kind)
        return false;
    const long ordinal = passed++;
    if (ordinal == plan.at) {
        const char *slash = strrchr(path, '/');
        snprintf(first_failed, sizeof first_failed, "%s%s%s%s", call, *path ? " " : "",
                 slash ? slash + 1 : path, in_background() ? " (background)" : "");
        log_line("failed", first_failed);
    }
    return ordinal == plan.at || (plan.lasting && ordinal > plan.at);
}

/* ---- Memory ---- */

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t n, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static bool has_memory(const char *call) {
    if (in_background())
        background_allocations++;
    if (!strikes(FAULT_MEMORY, call, ""))
        return true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *block) {
    blocks += block != NULL;
    return block;
}

void *malloc(size_t size) {
    return has_memory(__func__) ? counted(__libc_malloc(size)) : NULL;
}

void *calloc(size_t n, size_t size) {
    return has_memory(__func__) ? counted(__libc_calloc(n, size)) : NULL;
}

void *realloc(void *block, size_t size) {
    return !block ? malloc(size) : has_memory(__func__) ? __libc_realloc(block, size) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size) {
    return has_memory(__func__) ? counted(__libc_memalign(alignment, size)) : NULL;
}

int posix_memalign(void **out, size_t alignment, size_t size) {
    return (*out = aligned_alloc(alignment, size)) ? 0 : ENOMEM;
}

void free(void *block) {
    blocks -= block != NULL;
    __libc_free(block);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument) {
    return has_memory(__func__) ? REAL(pthread_create)(thread, attributes, body, argument) : EAGAIN;
}

/* ---- Files ---- */

static bool fails(const char *call, const char *path, int code) {
    if (!strikes(FAULT_FILE, call, path))
        return false;
    errno = code;
    return true;
}

/* The network has faults of its own, in mock_hub.py. */
static bool is_watched(int fd) {
    struct stat info;
    return armed && plan.kind != FAULT_MEMORY && !(REAL(fstat)(fd, &info) == 0 && S_ISSOCK(info.st_mode));
}

void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    if (!has_memory(__func__) || (fd >= 0 && fails(__func__, "", EIO)))
        return MAP_FAILED;
    void *map = REAL(mmap)(at, size, protection, flags, fd, offset);
    mapped_bytes += map == MAP_FAILED ? 0 : (long)size;
    return map;
}

int munmap(void *at, size_t size) {
    mapped_bytes -= (long)size;
    return REAL(munmap)(at, size);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own
#define FALLIBLE(type, name, parameters, arguments, path, code, failure)    \
    type name parameters {                                                  \
        return fails(#name, path, code) ? (failure) : REAL(name) arguments; \
    }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
FALLIBLE(int, stat, (const char *path, struct stat *info), (path, info), path, EIO, -1)
FALLIBLE(int, lstat, (const char *path, struct stat *info), (path, info), path, EIO, -1)
FALLIBLE(int, fstat, (int fd, struct stat *info), (fd, info), "", EIO, -1)
FALLIBLE(int, fstatat, (int at, const char *path, struct stat *info, int flags), (at, path, info, flags),
         path, EIO, -1)
FALLIBLE(int, statvfs, (const char *path, struct statvfs *info), (path, info), path, EIO, -1)
FALLIBLE(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags),
         path, EIO, -1)
FALLIBLE(int, utimensat, (int at, const char *path, const struct timespec times[2], int flags),
         (at, path, times, flags), path, EIO, -1)
FALLIBLE(int, mkdir, (const char *path, mode_t mode), (path, mode), path, ENOSPC, -1)
FALLIBLE(int, mkstemp, (char *path), (path), path, ENOSPC, -1)
FALLIBLE(int, symlink, (const char *target, const char *path), (target, path), path, ENOSPC, -1)
FALLIBLE(int, rename, (const char *from, const char *to), (from, to), to, ENOSPC, -1)
FALLIBLE(int, renameat, (int at, const char *from, int to_at, const char *to), (at, from, to_at, to),
         to, ENOSPC, -1)
FALLIBLE(int, unlink, (const char *path), (path), path, EIO, -1)
FALLIBLE(int, unlinkat, (int at, const char *path, int flags), (at, path, flags), path, EIO, -1)
FALLIBLE(int, fsync, (int fd), (fd), "", EIO, -1)
FALLIBLE(int, fdatasync, (int fd), (fd), "", EIO, -1)
FALLIBLE(int, ftruncate, (int fd, off_t size), (fd, size), "", EIO, -1)
FALLIBLE(int, flock, (int fd, int operation), (fd, operation), "", EIO, -1)
FALLIBLE(int, dup, (int fd), (fd), "", EIO, -1)
FALLIBLE(off_t, lseek, (int fd, off_t offset, int whence), (fd, offset, whence), "", EIO, -1)
FALLIBLE(DIR *, opendir, (const char *path), (path), path, EIO, NULL)
FALLIBLE(struct dirent *, readdir, (DIR *dir), (dir), "", EIO, NULL)
// clang-format on

static int open_in(int at, const char *path, int flags, va_list rest) {
    const bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    const bool spared = strncmp(path, "/sys/", 5) == 0; /* hundreds of probes, made as those of /proc are */
    return !spared && fails("open", path, creates ? ENOSPC : EIO) ? -1 : REAL(openat)(at, path, flags, mode);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int fd = open_in(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

int openat(int at, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int fd = open_in(at, path, flags, rest);
    va_end(rest);
    return fd;
}

/* As in the kernel, the descriptor is gone even if this fails. */
int close(int fd) {
    const bool watched = is_watched(fd);
    const int result = REAL(close)(fd);
    return watched && fails(__func__, "", EIO) ? -1 : result;
}

/* False if a read or a write is to fail. It may be cut instead. */
static bool moves(const char *call, int fd, size_t *size, bool writing) {
    if (!is_watched(fd))
        return true;
    if (strikes(FAULT_SIGNAL, call, "")) {
        errno = EINTR;
        return false;
    }
    if (writing && plan.kind == FAULT_TORN) {
        const long since = passed - plan.at;
        strikes(FAULT_TORN, call, "");
        *size -= since == 0 ? *size / 2 : 0;
        errno = ENOSPC;
        return since <= 0 || (since > 1 && !plan.lasting);
    }
    *size -= strikes(FAULT_SHORT, call, "") ? *size / 2 : 0;
    return !fails(call, "", writing ? ENOSPC : EIO);
}

/* Asking for half of a large buffer would not shorten the reading of a small file. */
ssize_t read(int fd, void *bytes, size_t size) {
    size_t cut = size;
    if (!moves(__func__, fd, &cut, false))
        return -1;
    return REAL(read)(fd, bytes, cut < size && cut > 3 ? 3 : cut);
}

ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    return moves(__func__, fd, &size, false) ? REAL(pread)(fd, bytes, size, offset) : -1;
}

ssize_t write(int fd, const void *bytes, size_t size) {
    return moves(__func__, fd, &size, true) ? REAL(write)(fd, bytes, size) : -1;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    return moves(__func__, fd, &size, true) ? REAL(pwrite)(fd, bytes, size, offset) : -1;
}

/* ---- Streams. glibc's own call the kernel directly, so these stand in for them. ---- */

static ssize_t stream_read(void *fd, char *bytes, size_t size) {
    return read((int)(intptr_t)fd, bytes, size);
}

static ssize_t stream_write(void *fd, const char *bytes, size_t size) {
    size_t done = 0;
    for (ssize_t more; done < size && (more = write((int)(intptr_t)fd, bytes + done, size - done)) >= 0;)
        done += (size_t)more;
    return (ssize_t)done;
}

static int stream_seek(void *fd, off64_t *offset, int whence) {
    return (*offset = lseek((int)(intptr_t)fd, *offset, whence)) < 0 ? -1 : 0;
}

static int stream_close(void *fd) {
    return close((int)(intptr_t)fd);
}

FILE *fdopen(int fd, const char *mode) {
    const cookie_io_functions_t calls = {stream_read, stream_write, stream_seek, stream_close};
    FILE *stream = fopencookie((void *)(intptr_t)fd, mode, calls); /* NOLINT(performance-no-int-to-ptr) */
    if (stream)
        stream->_fileno = fd;
    return stream;
}

FILE *fopen(const char *path, const char *mode) {
    REQUIRE(mode[0] != 'a' && !strchr(mode, '+'));
    const int fd = open(path, mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0666);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (!stream && fd >= 0)
        REAL(close)(fd);
    return stream;
}

/* ---- A whole program ---- */

static void *(*program_allocator)(size_t);

static void *allocate_for_json(size_t size) {
    static unsigned calls;
    exempt = calls++ % 16 != 0;
    void *block = program_allocator(size);
    exempt = false;
    return block;
}

/* A program that gives jansson an allocator meets all its failures in that one function, so a few stand for
 * the thousands. */
void json_set_alloc_funcs(json_malloc_t allocate, json_free_t release) {
    program_allocator = allocate;
    REAL(json_set_alloc_funcs)(allocate_for_json, release);
}

static void log_holdings(void) {
    armed = false;
    const fault_holdings held = fault_held();
    char text[96];
    snprintf(text, sizeof text, "%ld %ld", held.blocks, held.descriptors);
    log_line("held", text);
}

static void take_next_fault(int signal) {
    (void)signal;
    const int code = errno;
    armed = false;
    char text[64] = "";
    REQUIRE(REAL(read)(STDIN_FILENO, text, sizeof text - 1) > 0);
    log_holdings();
    fault_arm(fault_parse(text));
    log_line("armed", "");
    errno = code;
}

static void *do_nothing(void *argument) {
    return argument;
}

__attribute__((constructor)) static void start(void) {
    static char input[BUFSIZ], output[BUFSIZ]; /* so that whether they were used does not show in the count */
    first_thread = pthread_self();
    const char *text = getenv("EADEM_FAULT"), *log = getenv("EADEM_FAULT_LOG");
    if (!text || !log)
        return;
    log_fd = open(log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    stdin = fdopen(STDIN_FILENO, "r");
    stdout = fdopen(STDOUT_FILENO, "w");
    REQUIRE(log_fd >= 0 && stdin && stdout && atexit(log_holdings) == 0);
    setbuf(stdin, input);
    setbuf(stdout, output);
    pthread_t threads[2]; /* glibc keeps a block with the stack of a finished thread, such as an engine's */
    for (int i = 0; i < 2; i++)
        REQUIRE(pthread_create(&threads[i], NULL, do_nothing, NULL) == 0);
    for (int i = 0; i < 2; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = take_next_fault, .sa_flags = SA_RESTART}, NULL);
    fault_arm(fault_parse(text));
}
