#include "model/saved_hashes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/mix.h"
#include "hub/env.h"

static uint64_t roll_all(uint64_t hash, const uint64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = ead_roll(hash, words[i]);
    return hash;
}

static uint64_t hash_layout(const ead_binding_list *bindings, size_t *size) {
    uint64_t hash = EAD_NUMERICS;
    for (const ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++) {
        if (!ead_is_own_expert(b))
            continue;
        const uint64_t words[] = {b->tensor->file, b->tensor->offset, b->first,      b->matrix->rows,
                                  b->matrix->cols, b->matrix->type,   b->block.rows, b->block.cols};
        hash = roll_all(hash, words, EAD_COUNT(words));
        *size += sizeof b->hash;
    }
    return hash;
}

static uint64_t hash_versions(uint64_t hash, const ead_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->n_files; i++) {
        const struct stat *s = &checkpoint->files[i].opened;
        const uint64_t words[] = {s->st_ino,
                                  (uint64_t)s->st_size,
                                  (uint64_t)s->st_mtim.tv_sec,
                                  (uint64_t)s->st_mtim.tv_nsec,
                                  (uint64_t)s->st_ctim.tv_sec,
                                  (uint64_t)s->st_ctim.tv_nsec};
        hash = roll_all(hash, words, EAD_COUNT(words));
    }
    return hash;
}

/* The name leaves out the files' versions, so that a model which is saved again replaces its own hashes. */
ead_saved_hashes ead_hashes_locate(const ead_checkpoint *checkpoint, const ead_binding_list *bindings) {
    ead_saved_hashes saved = {0};
    char whole_path[PATH_MAX], name[32];
    if (!realpath(checkpoint->path, whole_path) || !ead_hub_env_own_cache(saved.folder))
        return saved;
    const uint64_t layout = hash_layout(bindings, &saved.size);
    saved.seed = hash_versions(layout, checkpoint);
    snprintf(name, sizeof name, "%016" PRIx64 ".hashes",
             (uint64_t)XXH3_64bits_withSeed(whole_path, strlen(whole_path), layout));
    if (ead_path_join(saved.path, saved.folder, name, NULL) != EAD_OK)
        saved.path[0] = 0;
    return saved;
}

static bool is_sound(const ead_saved_hashes *expected, const ead_file *file) {
    if (file->size != expected->size + sizeof(uint64_t))
        return false;
    const uint64_t checksum = XXH3_64bits_withSeed(file->bytes, expected->size, expected->seed);
    return memcmp(file->bytes + expected->size, &checksum, sizeof checksum) == 0;
}

bool ead_hashes_restore(const ead_saved_hashes *saved, ead_binding_list *bindings) {
    ead_file file = {0};
    const bool found =
        saved->path[0] && ead_file_open(saved->path, &file, NULL) == EAD_OK && is_sound(saved, &file);
    const uint8_t *next = file.bytes;
    for (ead_binding *b = bindings->items; found && b < bindings->items + bindings->count; b++) {
        if (!ead_is_own_expert(b))
            continue;
        memcpy(&b->hash, next, sizeof b->hash);
        next += sizeof b->hash;
    }
    ead_file_close(&file);
    return found;
}

/* A file that is written only in part fails its checksum. */
void ead_hashes_save(ead_saved_hashes *saved, const ead_binding_list *bindings) {
    if (!saved->path[0])
        return;
    ead_buffer bytes = {0};
    for (const ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++)
        if (ead_is_own_expert(b))
            ead_buffer_add(&bytes, &b->hash, sizeof b->hash);
    const uint64_t checksum = XXH3_64bits_withSeed(bytes.data, bytes.size, saved->seed);
    ead_buffer_add(&bytes, &checksum, sizeof checksum);
    ead_make_folders(saved->folder);
    const int fd = bytes.failed ? -1 : open(saved->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0) {
        ead_write_all(fd, bytes.data, bytes.size);
        close(fd);
    }
    ead_buffer_free(&bytes);
}

void ead_hashes_forget(const ead_saved_hashes *saved) {
    if (saved->path[0])
        unlink(saved->path);
}
