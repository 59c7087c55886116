#include "cache/snapshot_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"

enum { BY_LAYER = 1, BY_KIND = 2 }; /* the formats */
enum { LISTED_KINDS = 4, IDS_AT_ONCE = 4096 };

/* The ids follow it, and then the body. The ids are compared, so that a collision of names is harmless. */
typedef struct {
    char magic[8];
    uint32_t format, numerics;
    char fingerprint[EAD_SNAPSHOT_DIGITS];
    uint64_t n_ids, body_bytes;
    uint64_t checksum; /* of format 1's body, or of format 2's directory */
} header;

/* Starts format 2's body. A kind that the file lacks has zeros. */
typedef struct {
    struct {
        uint64_t size, checksum;
    } kinds[LISTED_KINDS];
} directory;

_Static_assert(sizeof(header) == 72, "the header has no padding");
_Static_assert((int)EAD_STATE_KINDS <= (int)LISTED_KINDS, "the directory has an entry for each kind");

static const char magic[8] = "EADSNAP";
static const char damaged[] = "is damaged";

/* ---- Names and sizes ---- */

static void write_digits(char digits[EAD_SNAPSHOT_DIGITS], XXH128_hash_t hash) {
    char text[EAD_SNAPSHOT_DIGITS + 1];
    snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    memcpy(digits, text, EAD_SNAPSHOT_DIGITS);
}

/* Replaces the fingerprint by the hash of it and these bytes. */
static void qualify(char fingerprint[EAD_SNAPSHOT_DIGITS], const void *bytes, size_t size) {
    char both[EAD_SNAPSHOT_DIGITS + sizeof(ead_salt)];
    assert(size <= sizeof(ead_salt));
    memcpy(both, fingerprint, EAD_SNAPSHOT_DIGITS);
    memcpy(both + EAD_SNAPSHOT_DIGITS, bytes, size);
    write_digits(fingerprint, XXH3_128bits(both, EAD_SNAPSHOT_DIGITS + size));
}

ead_snapshot ead_snapshot_of(const ead_outline *outline, const char *fingerprint,
                             const ead_partition *partition, const int32_t *ids, size_t n_ids) {
    ead_snapshot s = {.outline = outline, .ids = ids, .n_ids = n_ids};
    memcpy(s.fingerprint, fingerprint, sizeof s.fingerprint);
    if (partition->adapter[0] || partition->adapter[1])
        qualify(s.fingerprint, partition->adapter, sizeof partition->adapter);
    if (!ead_salt_equal(&partition->salt, &(ead_salt){0}))
        qualify(s.fingerprint, &partition->salt, sizeof partition->salt);
    if (partition->long_context)
        qualify(s.fingerprint, "long", strlen("long"));
    const uint64_t seed = XXH3_64bits(s.fingerprint, sizeof s.fingerprint);
    write_digits(s.name, XXH3_128bits_withSeed(ids, n_ids * sizeof *ids, seed));
    memcpy(s.name + EAD_SNAPSHOT_DIGITS, EAD_SNAPSHOT_SUFFIX, sizeof EAD_SNAPSHOT_SUFFIX);
    return s;
}

uint32_t ead_stored_kinds(const ead_outline *outline) {
    uint32_t kinds = 0;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        kinds |= outline->slot[kind].all ? 1u << kind : 0;
    return kinds;
}

static uint32_t format_of(const ead_outline *outline) {
    return ead_stored_kinds(outline) == 1u << EAD_PAGED ? BY_LAYER : BY_KIND;
}

static size_t state_bytes(const ead_outline *outline, uint32_t kinds) {
    size_t bytes = 0;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        bytes += kinds >> kind & 1 ? outline->slot[kind].all : 0;
    return bytes;
}

static uint64_t body_start(size_t n_ids) {
    return sizeof(header) + n_ids * sizeof(int32_t);
}

uint64_t ead_snapshot_size(const ead_outline *outline, size_t n_ids, uint32_t kinds) {
    const size_t listing = format_of(outline) == BY_KIND ? sizeof(directory) : 0;
    return body_start(n_ids) + listing + state_bytes(outline, kinds);
}

static uint64_t checksum(const ead_snapshot *s, const void *bytes, size_t size) {
    return XXH3_64bits_withSeed(bytes, size, XXH3_64bits(s->ids, s->n_ids * sizeof *s->ids));
}

/* ---- Reading. Each function returns what is wrong with the file, or NULL. ---- */

typedef struct {
    const ead_snapshot *snapshot;
    ead_file file;
    header header;
} reader;

static const char *read_bytes(const reader *r, uint64_t offset, void *out, size_t size) {
    const ead_status status = ead_file_read(&r->file, offset, out, size, NULL);
    return status == EAD_OK ? NULL : status == EAD_ERR_FORMAT ? damaged : strerror(errno);
}

static const char *read_checked(const reader *r, uint64_t offset, void *out, size_t size, uint64_t expected) {
    const char *problem = read_bytes(r, offset, out, size);
    return problem || checksum(r->snapshot, out, size) == expected ? problem : damaged;
}

static const char *compare_ids(const reader *r) {
    const ead_snapshot *s = r->snapshot;
    for (size_t at = 0; at < s->n_ids; at += IDS_AT_ONCE) {
        int32_t ids[IDS_AT_ONCE];
        const size_t size = ead_min(IDS_AT_ONCE, s->n_ids - at) * sizeof *ids;
        const char *problem = read_bytes(r, body_start(at), ids, size);
        if (problem || memcmp(ids, s->ids + at, size) != 0)
            return problem ? problem : damaged;
    }
    return NULL;
}

static const char *read_start(reader *r) {
    const ead_snapshot *s = r->snapshot;
    const header *h = &r->header;
    struct stat info;
    if (fstat(r->file.fd, &info) != 0)
        return strerror(errno);
    if (info.st_uid != geteuid())
        return "belongs to another user";
    const char *problem = read_bytes(r, 0, &r->header, sizeof r->header);
    if (problem)
        return problem;
    if (memcmp(h->magic, magic, sizeof magic) != 0)
        return damaged;
    const bool is_of_release_1 = h->format == BY_LAYER && !ead_state_bytes(s->outline);
    if ((!is_of_release_1 && h->format != format_of(s->outline)) || h->numerics != EAD_NUMERICS)
        return "has another format or numerics version";
    if (memcmp(h->fingerprint, s->fingerprint, sizeof h->fingerprint) != 0)
        return "is of another model";
    if (h->n_ids != s->n_ids || (uint64_t)info.st_size != body_start(s->n_ids) + h->body_bytes)
        return damaged;
    return compare_ids(r);
}

/* Moves the layers of one kind to the front of a page that has all layers in order. */
static void gather_layers(const ead_outline *outline, ead_state_kind wanted, uint8_t *page) {
    size_t from = 0, to = 0;
    for (size_t layer = 0; layer < outline->n_layers; layer++) {
        for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
            const size_t size = outline->layer_bytes[layer][kind];
            if (kind == wanted && to != from)
                memmove(page + to, page + from, size);
            to += kind == wanted ? size : 0;
            from += size;
        }
    }
}

static const char *read_by_layer(const reader *r, ead_state_kind kind, ead_snapshot_contents *out) {
    const ead_outline *outline = r->snapshot->outline;
    const size_t size = ead_page_bytes(outline);
    if (r->header.body_bytes != size)
        return damaged;
    out->kinds = ead_stored_kinds(outline);
    const char *problem =
        read_checked(r, body_start(r->snapshot->n_ids), out->bytes, size, r->header.checksum);
    if (!problem)
        gather_layers(outline, kind, out->bytes);
    return problem;
}

static const char *read_by_kind(const reader *r, ead_state_kind wanted, ead_snapshot_contents *out) {
    const ead_outline *outline = r->snapshot->outline;
    const uint64_t start = body_start(r->snapshot->n_ids);
    directory list;
    const char *problem = read_checked(r, start, &list, sizeof list, r->header.checksum);
    if (problem)
        return problem;
    out->kinds = 0;
    for (size_t kind = 0; kind < LISTED_KINDS; kind++) {
        if (list.kinds[kind].size == 0)
            continue;
        if (kind >= EAD_STATE_KINDS || list.kinds[kind].size != outline->slot[kind].all)
            return "holds other kinds of state";
        out->kinds |= 1u << kind;
    }
    if (r->header.body_bytes != sizeof list + state_bytes(outline, out->kinds))
        return damaged;
    if (list.kinds[wanted].size == 0)
        return NULL;
    const uint32_t earlier = out->kinds & ((1u << wanted) - 1);
    return read_checked(r, start + sizeof list + state_bytes(outline, earlier), out->bytes,
                        list.kinds[wanted].size, list.kinds[wanted].checksum);
}

const char *ead_snapshot_read(const ead_snapshot *snapshot, int fd, ead_state_kind kind,
                              ead_snapshot_contents *out) {
    reader r = {.snapshot = snapshot, .file = {.path = (char *)snapshot->name, .fd = fd}};
    const char *problem = read_start(&r);
    if (problem)
        return problem;
    return r.header.format == BY_LAYER ? read_by_layer(&r, kind, out) : read_by_kind(&r, kind, out);
}

/* ---- Writing ---- */

static directory list_kinds(const ead_snapshot *s, uint32_t kinds, const uint8_t *bytes) {
    directory list = {0};
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        if (!(kinds >> kind & 1))
            continue;
        list.kinds[kind].size = s->outline->slot[kind].all;
        list.kinds[kind].checksum = checksum(s, bytes, list.kinds[kind].size);
        bytes += list.kinds[kind].size;
    }
    return list;
}

bool ead_snapshot_write(const ead_snapshot *s, int fd, uint32_t kinds, const uint8_t *bytes) {
    const size_t size = state_bytes(s->outline, kinds);
    const directory list = list_kinds(s, kinds, bytes);
    header h = {
        .format = format_of(s->outline),
        .numerics = EAD_NUMERICS,
        .n_ids = s->n_ids,
        .body_bytes = ead_snapshot_size(s->outline, s->n_ids, kinds) - body_start(s->n_ids),
    };
    memcpy(h.magic, magic, sizeof magic);
    memcpy(h.fingerprint, s->fingerprint, sizeof h.fingerprint);
    h.checksum = h.format == BY_KIND ? checksum(s, &list, sizeof list) : list.kinds[EAD_PAGED].checksum;
    return ead_write_all(fd, &h, sizeof h) && ead_write_all(fd, s->ids, s->n_ids * sizeof *s->ids) &&
           (h.format == BY_LAYER || ead_write_all(fd, &list, sizeof list)) && ead_write_all(fd, bytes, size);
}
