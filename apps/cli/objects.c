/* JSON's punctuation is ASCII, so objects can be told apart by code units, before they are decoded. */
#include "objects.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guards.h"

enum { BYTE_ORDER_MARK = 0xFEFF, LONGEST_OBJECT = 1 << 30 };

int open_objects(const char *path, object_reader *r) {
    const bool standard = strcmp(path, "-") == 0;
    *r = (object_reader){standard ? stdin : fopen(path, "rb"), standard ? "standard input" : path, .line = 1};
    struct stat file;
    if (!r->stream || fstat(fileno(r->stream), &file) != 0)
        return cannot_read(r->name, errno);
    return S_ISDIR(file.st_mode) ? cannot_read(r->name, EISDIR) : EXIT_SUCCESS;
}

static void close_stream(object_reader *r) {
    if (r->stream && r->stream != stdin)
        fclose(r->stream);
}

void close_objects(object_reader *r) {
    close_stream(r);
    free(r->raw.data);
    ead_free(r->object.data);
}

/* ---- Reading twice ---- */

static FILE *open_nameless(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/eadem-XXXXXX", folder);
    int fd = open(folder, O_RDWR | O_TMPFILE, 0600);
    if (fd < 0 && (fd = mkstemp(path)) >= 0) /* not every file system has the first */
        unlink(path);
    if (fd < 0)
        return NULL;
    FILE *stream = fdopen(fd, "w+b");
    if (!stream)
        close(fd);
    return stream;
}

/* A first byte that no list of objects has: neither JSON's, nor that of a byte order mark. */
static bool cannot_begin(char byte) {
    return !byte || !strchr(" \t\r\n[],{\xEF\xFE\xFF", byte);
}

int make_rewindable(object_reader *r) {
    struct stat file;
    if (fstat(fileno(r->stream), &file) == 0 && S_ISREG(file.st_mode) && (r->start = ftello(r->stream)) >= 0)
        return EXIT_SUCCESS;
    const char *chosen = getenv("TMPDIR"), *folder = chosen && *chosen ? chosen : "/tmp";
    FILE *copy = open_nameless(folder);
    char block[1 << 16];
    bool copied = copy != NULL;
    /* What will be refused at its first byte may have no end, and must not fill the disk. */
    for (bool first = true, hopeless = false; copied && !hopeless && !feof(r->stream) && !ferror(r->stream);
         first = false) {
        const size_t size = fread(block, 1, sizeof block, r->stream);
        hopeless = first && size && cannot_begin(block[0]);
        copied = fwrite(block, 1, size, copy) == size;
    }
    int status = ferror(r->stream) ? cannot_read(r->name, errno) : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS && (!copied || fflush(copy) != 0))
        status = give_up("cannot keep a copy of %s in %s: %s; set TMPDIR to another folder", r->name, folder,
                         strerror(errno));
    close_stream(r);
    r->stream = copy;
    r->start = 0;
    return status == EXIT_SUCCESS ? rewind_objects(r) : status;
}

int rewind_objects(object_reader *r) {
    r->encoding = UTF8;
    r->line = 1;
    r->count = 0;
    r->open_arrays = 0;
    return fseeko(r->stream, r->start, SEEK_SET) == 0 ? EXIT_SUCCESS
                                                      : give_up("%s: %s", r->name, strerror(errno));
}

/* ---- Finding objects ---- */

static int next_unit(object_reader *r) {
    int unit = getc_unlocked(r->stream);
    const int second = unit == EOF || r->encoding == UTF8 ? EOF : getc_unlocked(r->stream);
    if (second != EOF)
        unit = r->encoding == UTF16_BIG ? unit << 8 | second : second << 8 | unit;
    r->line += unit == '\n';
    return unit;
}

static bool is_among(int unit, const char *set) {
    return unit > 0 && unit < 0x80 && strchr(set, unit);
}

/* Files that were joined may have a mark before any object. */
static bool skip_mark(object_reader *r, int unit) {
    if (r->encoding != UTF8)
        return unit == BYTE_ORDER_MARK;
    if (unit == 0xEF)
        return next_unit(r) == 0xBB && getc_unlocked(r->stream) == 0xBF;
    if ((unit != 0xFF && unit != 0xFE) || next_unit(r) != (unit ^ 1))
        return false;
    r->encoding = unit == 0xFF ? UTF16_LITTLE : UTF16_BIG;
    return true;
}

/* Returns the first unit of the next object, or EOF. */
static int skip_separators(object_reader *r) {
    for (;;) {
        const int unit = next_unit(r);
        r->open_arrays += (unit == '[') - (unit == ']');
        if (!is_among(unit, " \t\r\n[],") && !skip_mark(r, unit))
            return unit;
    }
}

static void keep(object_reader *r, int unit) {
    if (r->encoding == UTF8 && r->raw.size + 1 < r->raw.capacity) { /* nearly always, so it avoids a call */
        r->raw.data[r->raw.size++] = (char)unit;
        r->raw.data[r->raw.size] = '\0';
        return;
    }
    const char bytes[] = {(char)(unit >> 8), (char)unit, (char)(unit >> 8)};
    append_bytes(&r->raw, bytes + (r->encoding != UTF16_BIG), r->encoding == UTF8 ? 1 : 2);
}

/* Keeps the object whose '{' was just read, or as much of it as there is. A line that was cut must not
 * swallow the rest of the file, so it also stops where the object can no longer be JSON. */
static void read_object(object_reader *r) {
    r->raw.size = 0;
    if (r->encoding != UTF8)
        keep(r, BYTE_ORDER_MARK);
    size_t depth = 0;
    bool quoted = false, escaped = false;
    for (int unit = '{', before = ':'; unit != EOF && r->raw.size < LONGEST_OBJECT; unit = next_unit(r)) {
        if (quoted ? unit == '\n' : unit == '{' && !is_among(before, ":[,"))
            break;
        keep(r, unit);
        quoted ^= unit == '"' && !escaped;
        escaped = quoted && unit == '\\' && !escaped;
        depth += !quoted && unit == '{';
        if (!quoted && unit == '}' && --depth == 0)
            break;
        before = unit > ' ' ? unit : before;
    }
}

static ead_status decode(object_reader *r, ead_error *err) {
    static const char word[] = "line ";
    ead_error fault;
    const ead_status status =
        ead_decode_text_file(r->raw.data, r->raw.size, &r->object.data, &r->object.size, &fault);
    if (status == EAD_OK)
        return EAD_OK;
    char *cause = fault.message;
    if (strncmp(cause, word, strlen(word)) == 0) /* counted from the object's own start */
        r->object_line += strtoul(cause + strlen(word), &cause, 10) - 1;
    cause += *cause == ' ';
    return fail(err, status, "%s%s", strncmp(cause, "is ", 3) == 0 ? "it " : "", cause);
}

ead_status next_object(object_reader *r, ead_error *err) {
    ead_free(r->object.data);
    r->object = (text){0};
    r->object_line = 0;
    const int unit = skip_separators(r);
    const size_t line = r->line;
    if (unit == '{')
        read_object(r);
    if (ferror(r->stream))
        return fail(err, EAD_ERR_IO, "%s: %s", r->name, strerror(errno));
    if (unit == EOF && r->open_arrays)
        return fail(err, EAD_ERR_FORMAT, "%s has an unmatched '[' or ']'; was it cut short?", r->name);
    if (unit == EOF)
        return EAD_OK;
    r->count++;
    r->object_line = line;
    if (unit > ' ' && unit < 0x7F && unit != '{')
        return fail(err, EAD_ERR_FORMAT, "it is not a JSON object: it has '%c' where '{' should be", unit);
    if (unit != '{')
        return fail(err, EAD_ERR_FORMAT,
                    "it is not a JSON object; the file must be UTF-8 text, uncompressed");
    if (r->raw.size >= LONGEST_OBJECT)
        return fail(err, EAD_ERR_FORMAT, "it is longer than 1 GiB; is a '}' missing?");
    return r->raw.failed ? no_memory(err) : decode(r, err);
}
