#include "objects.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "base/utf8.h"
#include "guards.h"

enum { LONGEST_OBJECT = 1 << 30 };

int open_objects(const char *path, object_reader *r) {
    const bool standard = strcmp(path, "-") == 0;
    *r = (object_reader){.name = standard ? "standard input" : path,
                         .fd = standard ? STDIN_FILENO : open(path, O_RDONLY),
                         .copy = -1,
                         .line = 1};
    struct stat file;
    if (r->fd < 0 || fstat(r->fd, &file) != 0)
        return cannot_read(r->name, errno);
    r->regular = S_ISREG(file.st_mode);
    return S_ISDIR(file.st_mode) ? cannot_read(r->name, EISDIR) : EXIT_SUCCESS;
}

static void close_file(int fd) {
    if (fd > STDIN_FILENO)
        close(fd);
}

void close_objects(object_reader *r) {
    close_file(r->fd);
    close_file(r->copy);
    ead_text_decoder_close(&r->decoder);
    ead_buffer_free(&r->text);
}

/* ---- Reading twice ---- */

static const char *temporary_folder(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

static ead_status cannot_copy(const object_reader *r, ead_error *err) {
    return ead_fail(err, EAD_ERR_IO, "cannot keep a copy of %s in %s: %s; set TMPDIR to another folder",
                    r->name, temporary_folder(), strerror(errno));
}

static int open_nameless(const char *folder) {
    int fd = open(folder, O_RDWR | O_TMPFILE, 0600);
    if (fd >= 0)
        return fd;
    char path[PATH_MAX]; /* not every file system has nameless files */
    snprintf(path, sizeof path, "%s/eadem-XXXXXX", folder);
    fd = mkstemp(path);
    if (fd >= 0)
        unlink(path);
    return fd;
}

/* The copy grows only as the objects are read, so one that is refused ends it. */
int make_rewindable(object_reader *r) {
    if (r->regular) {
        r->start = lseek(r->fd, 0, SEEK_CUR);
        return r->start < 0 ? cannot_read(r->name, errno) : EXIT_SUCCESS;
    }
    ead_error err;
    r->copy = open_nameless(temporary_folder());
    return r->copy < 0 ? report(cannot_copy(r, &err), &err) : EXIT_SUCCESS;
}

int rewind_objects(object_reader *r) {
    assert(r->ended);
    const object_reader fresh = {.name = r->name,
                                 .fd = r->copy < 0 ? r->fd : r->copy,
                                 .regular = true,
                                 .start = r->start,
                                 .copy = -1,
                                 .line = 1};
    r->copy = -1;
    if (r->fd == fresh.fd)
        r->fd = -1;
    close_objects(r);
    *r = fresh;
    return lseek(r->fd, r->start, SEEK_SET) < 0 ? give_up("%s: %s", r->name, strerror(errno)) : EXIT_SUCCESS;
}

/* ---- The window ---- */

static ead_status read_block(object_reader *r, ead_error *err) {
    char block[1 << 16];
    memcpy(block, r->left_over, r->n_left_over);
    char *fresh = block + r->n_left_over;
    if (!r->regular && !wait_for_input(r->fd))
        return ead_fail(err, EAD_ERR_CANCELLED, "stopped while waiting for %s", r->name);
    const ssize_t size = read(r->fd, fresh, sizeof block - r->n_left_over);
    if (size < 0)
        return errno == EINTR ? EAD_OK : ead_fail(err, EAD_ERR_IO, "%s: %s", r->name, strerror(errno));
    if (r->copy >= 0 && !ead_write_all(r->copy, fresh, (size_t)size))
        return cannot_copy(r, err);

    r->ended = size == 0;
    ead_str bytes = {block, r->n_left_over + (size_t)size};
    const ead_status status = ead_text_decoder_add(&r->decoder, &bytes, r->ended, &r->text, err);
    if (status != EAD_OK) {
        ead_error_prefix(err, "%s", r->name);
        return status;
    }
    memcpy(r->left_over, bytes.data, bytes.size);
    r->n_left_over = bytes.size;
    return EAD_OK;
}

static ead_str unread(const object_reader *r) {
    return (ead_str){ead_buffer_view(&r->text).data + r->at, r->text.size - r->at};
}

/* Reads until so many bytes are unread, or the file ends. */
static ead_status look_ahead(object_reader *r, size_t size, ead_error *err) {
    while (unread(r).size < size && !r->ended) {
        if (r->at) {
            r->text.size -= r->at;
            memmove(r->text.data, r->text.data + r->at, r->text.size);
            r->at = 0;
        }
        EAD_TRY(read_block(r, err));
    }
    return EAD_OK;
}

static void pass(object_reader *r, size_t size) {
    for (const size_t end = r->at + size; r->at < end; r->at++)
        r->line += r->text.data[r->at] == '\n';
}

/* ---- Finding objects ---- */

/* Moves over white space, or over a byte order mark, which files that were joined may have before any
 * object. */
static ead_status skip_blank(object_reader *r, bool *skipped, ead_error *err) {
    EAD_TRY(look_ahead(r, 1, err));
    const char *byte = unread(r).data;
    if (unread(r).size && (*byte == ' ' || *byte == '\t' || *byte == '\r' || *byte == '\n')) {
        r->column = *byte == '\n' ? 0 : r->column + (r->column != SIZE_MAX);
        pass(r, 1);
        *skipped = true;
        return EAD_OK;
    }
    const size_t mark = strlen(EAD_BYTE_ORDER_MARK);
    if (unread(r).size && *byte == EAD_BYTE_ORDER_MARK[0])
        EAD_TRY(look_ahead(r, mark, err));
    *skipped = ead_str_starts(unread(r), EAD_BYTE_ORDER_MARK);
    pass(r, *skipped ? mark : 0);
    return EAD_OK;
}

static ead_status skip_separators(object_reader *r, ead_error *err) {
    for (;;) {
        bool skipped;
        EAD_TRY(skip_blank(r, &skipped, err));
        if (skipped)
            continue;
        const int byte = unread(r).size ? unread(r).data[0] : '\0';
        if (byte != '[' && byte != ']' && byte != ',')
            return EAD_OK;
        r->open_arrays += (byte == '[') - (byte == ']');
        r->column = SIZE_MAX;
        pass(r, 1);
    }
}

static ead_status refuse_start(ead_str rest, ead_error *err) {
    const int byte = (unsigned char)rest.data[0];
    if (ead_str_starts(rest, "PAR1"))
        return ead_fail(err, EAD_ERR_FORMAT,
                        "it is Parquet; write it as JSON lines, or use the Python package");
    if (byte > ' ' && byte < 0x7F)
        return ead_fail(err, EAD_ERR_FORMAT, "it is not a JSON object: it has '%c' where '{' should be",
                        byte);
    return ead_fail(err, EAD_ERR_FORMAT,
                    "it is not a JSON object; the file must be UTF-8 text, uncompressed");
}

static ead_status refuse_object(object_reader *r, const ead_json_reader *json, ead_error *err) {
    const ead_json_fault fault = ead_json_describe(json);
    const ead_str rest = {json->text.data + fault.position, json->text.size - fault.position};
    const bool next_begins = ead_str_starts(rest, "{") && fault.column == r->indent + 1;
    if (json->cut || next_begins)
        return ead_fail(err, EAD_ERR_FORMAT, "it is not valid JSON: it ends before its closing quote or '}'");
    r->object_line += fault.line - 1;
    uint32_t code;
    if (ead_utf8_decode(rest.data, rest.size, &code) < 0)
        return ead_fail(err, EAD_ERR_FORMAT, "it is not UTF-8 (byte 0x%02X); save the text as UTF-8",
                        (uint8_t)rest.data[0]);
    if (code == '\n' || code == '\r')
        return ead_fail(err, EAD_ERR_FORMAT, "it is not valid JSON: it ends before its closing quote");
    if (code == '\0' && fault.position == 1)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "it is binary, UTF-32, or UTF-16 with no byte order mark; save the text as UTF-8");
    const bool not_finite =
        ead_str_starts(rest, "NaN") || ead_str_starts(rest, "Infinity") || ead_str_starts(rest, "-Infinity");
    return ead_fail(err, EAD_ERR_FORMAT, "it is not valid JSON: %s%s", fault.text,
                    not_finite ? "; write null for a missing number" : "");
}

/* Reads the object that the unread text starts with. */
static ead_status read_object(object_reader *r, ead_error *err) {
    ead_json_reader json = {.text = unread(r)};
    do {
        while (ead_json_next(&json) == EAD_JSON_FAULT) {
            if (!json.cut || r->ended)
                return refuse_object(r, &json, err);
            if (json.text.size >= LONGEST_OBJECT)
                return ead_fail(err, EAD_ERR_FORMAT, "it is longer than 1 GiB; is a '}' missing?");
            /* A token that was cut is scanned again, so its text doubles each time. */
            const size_t wanted = json.text.size + (json.text.size - json.at) + 1;
            const ead_status status = look_ahead(r, ead_min(wanted, LONGEST_OBJECT), err);
            if (status != EAD_OK) {
                r->object_line = 0;
                return status;
            }
            json.text = unread(r);
        }
    } while (json.depth > 0);
    r->object = (ead_str){json.text.data, json.at};
    r->column = SIZE_MAX;
    pass(r, json.at);
    return EAD_OK;
}

ead_status next_object(object_reader *r, ead_error *err) {
    r->object = (ead_str){0};
    r->object_line = 0;
    EAD_TRY(skip_separators(r, err));
    if (unread(r).size == 0 && r->open_arrays)
        return ead_fail(err, EAD_ERR_FORMAT, "%s has an unmatched '[' or ']'; was it cut short?", r->name);
    if (unread(r).size == 0)
        return EAD_OK;
    r->count++;
    r->object_line = r->line;
    if (unread(r).data[0] != '{')
        return refuse_start(unread(r), err);
    if (r->column != SIZE_MAX)
        r->indent = r->column;
    return read_object(r, err);
}

ead_status skip_damage(object_reader *r, ead_error *err) {
    r->column = SIZE_MAX;
    for (size_t passed = 0; passed < LONGEST_OBJECT;) {
        bool skipped;
        EAD_TRY(skip_blank(r, &skipped, err));
        if (skipped)
            continue;
        const ead_str rest = unread(r);
        if (rest.size == 0)
            r->open_arrays = 0;
        if (rest.size == 0 || (rest.data[0] == '{' && r->column == r->indent))
            return EAD_OK;
        const char *newline = memchr(rest.data, '\n', rest.size);
        const size_t size = newline ? (size_t)(newline - rest.data) : rest.size;
        r->at += size;
        r->column = SIZE_MAX;
        passed += size;
    }
    return ead_fail(err, EAD_ERR_FORMAT, "%s has a damaged part that is longer than 1 GiB", r->name);
}

ead_status at_line(const object_reader *r, size_t line, ead_status status, ead_error *err) {
    if (status == EAD_OK || !line)
        return status;
    const ead_error cause = *err;
    return ead_fail(err, status, "%s, line %zu: %s", r->name, line, cause.message);
}

int for_each_record(const char *path, record_fn *take, void *user) {
    object_reader r;
    ead_error err;
    int result = open_objects(path, &r);
    while (result == EXIT_SUCCESS) {
        ead_status status = next_object(&r, &err);
        if (status == EAD_OK && !r.object.data)
            break;
        if (status == EAD_OK)
            status = take(user, &r, &err);
        result = report(at_line(&r, r.object_line, status, &err), &err);
    }
    if (result == EXIT_SUCCESS && r.count == 0)
        result = refuse("%s holds no records", r.name);
    close_objects(&r);
    return result;
}
