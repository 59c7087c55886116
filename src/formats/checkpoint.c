#include "formats/checkpoint.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/safetensors.h"
#include "formats/text_file.h"

static ead_status explain_not_gguf(const ead_file *file, ead_error *err) {
    ead_str bytes = {(const char *)file->bytes, file->loaded};
    if (ead_safetensors_detect(file->bytes, file->size) || ead_str_ends(ead_str_of(file->path), ".json"))
        return ead_fail(err, EAD_ERR_FORMAT, "is one part of a Hugging Face model; give the folder instead");
    if (bytes.size < 4 && memcmp(bytes.data, "GGUF", bytes.size) == 0)
        return ead_fail(err, EAD_ERR_FORMAT, "the file ends inside its GGUF header; download it again");
    if (ead_str_starts(bytes, "PK\3\4"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "is a zip or PyTorch file, not GGUF; use a GGUF file or a folder with safetensors");
    if (ead_str_starts(bytes, "lmgg") || ead_str_starts(bytes, "tjgg") || ead_str_starts(bytes, "fmgg"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "is in the GGML format that GGUF replaced; get a GGUF file");
    return ead_fail(err, EAD_ERR_FORMAT, "is not a GGUF file; give a GGUF file or a Hugging Face folder");
}

/* The header does not give its own length, so more of the file is loaded until it parses. `size` is what the
 * file has once it is whole. */
static ead_status read_gguf(ead_file *file, const char *name, size_t size, ead_tensor_list *tensors,
                            ead_gguf **gguf, ead_error *err) {
    enum { LONGEST_HEADER = 256 << 20 };
    for (;;) {
        const ead_str start = {(const char *)file->bytes, file->loaded};
        ead_status status = ead_str_starts(start, "GGUF")
                                ? ead_gguf_parse_start(start, size, tensors, gguf, err)
                                : explain_not_gguf(file, err);
        if (status == EAD_OK && !*gguf && file->loaded > LONGEST_HEADER)
            status = ead_fail(err, EAD_ERR_FORMAT, "its header has no end; the file is damaged");
        if (status != EAD_OK)
            ead_error_prefix(err, "%s", name);
        if (status != EAD_OK || *gguf || file->loaded == file->size)
            return status;
        EAD_TRY(ead_file_load(file, file->loaded + file->loaded / 2, err));
    }
}

static ead_status read_safetensors(ead_file *file, ead_tensor_list *tensors, ead_error *err) {
    EAD_TRY(ead_file_load(file, ead_safetensors_header_size(file->bytes, file->size), err));
    const ead_status status = ead_safetensors_parse(file->bytes, file->size, tensors, err);
    if (status != EAD_OK)
        ead_error_prefix(err, "%s", file->path);
    return status;
}

static ead_status open_file(ead_checkpoint *c, const char *path, ead_file **out, ead_error *err) {
    if (!EAD_RESERVE(c->files, c->files_capacity, c->n_files + 1))
        return ead_fail_nomem(err);
    EAD_TRY(ead_file_open_start(path, &c->files[c->n_files], err));
    *out = &c->files[c->n_files++];
    return EAD_OK;
}

/* Opens one more file and lists its tensors: as GGUF if its header is wanted, or else as safetensors. */
static ead_status add_file(ead_checkpoint *c, const char *path, ead_gguf **gguf, ead_error *err) {
    ead_file *file;
    EAD_TRY(open_file(c, path, &file, err));
    const size_t first = c->tensors.count;
    EAD_TRY(gguf ? read_gguf(file, path, file->size, &c->tensors, gguf, err)
                 : read_safetensors(file, &c->tensors, err));
    for (size_t i = first; i < c->tensors.count; i++)
        c->tensors.items[i].file = c->n_files - 1;
    return EAD_OK;
}

static ead_status find_part(const char *path, ead_error *err) {
    ead_path_kind kind;
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind != EAD_PATH_ABSENT)
        return EAD_OK;
    ead_error_set(err, "this part of the model is missing; download it into the same folder");
    ead_error_prefix(err, "%s", path);
    return EAD_ERR_NOT_FOUND;
}

static ead_status add_split(ead_checkpoint *c, const char *path, int64_t index, ead_error *err) {
    EAD_TRY(find_part(path, err));
    ead_gguf *header = NULL;
    int64_t number = -1;
    EAD_TRY(add_file(c, path, &header, err));
    ead_status status = ead_gguf_get_int(header, "split.no", &number, err);
    ead_gguf_free(header);
    if (status == EAD_OK && number != index)
        status = ead_fail(err, EAD_ERR_FORMAT, "is not the part that its name says; download it again");
    if (status != EAD_OK)
        ead_error_prefix(err, "%s", path);
    return status;
}

/* Given the first part of a GGUF model, opens the others if the `weights` are wanted. */
static ead_status open_later_parts(ead_checkpoint *c, bool weights, ead_error *err) {
    int64_t number = 0, count = 1, n_tensors = -1;
    EAD_TRY(ead_gguf_get_int(c->gguf, "split.no", &number, err));
    EAD_TRY(ead_gguf_get_int(c->gguf, "split.count", &count, err));
    EAD_TRY(ead_gguf_get_int(c->gguf, "split.tensors.count", &n_tensors, err));
    if (number != 0)
        return ead_fail(err, EAD_ERR_ARG, "%s is a later part of a split model; give the first part",
                        c->path);
    c->has_all_tensors = count <= 1 || weights;
    if (count <= 1 || !weights)
        return EAD_OK;

    char suffix[64], path[EAD_PATH_MAX + sizeof suffix];
    snprintf(suffix, sizeof suffix, "-00001-of-%05" PRId64 ".gguf", count);
    if (!ead_str_ends(ead_str_of(c->path), suffix))
        return ead_fail(err, EAD_ERR_FORMAT, "%s is the first of several parts, so its name must end in %s",
                        c->path, suffix);
    int stem = (int)(strlen(c->path) - strlen(suffix));
    for (int64_t i = 1; i < count; i++) {
        snprintf(path, sizeof path, "%.*s-%05" PRId64 "-of-%05" PRId64 ".gguf", stem, c->path, i + 1, count);
        EAD_TRY(add_split(c, path, i, err));
    }
    if (n_tensors >= 0 && (size_t)n_tensors != c->tensors.count)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "the parts of %s hold %zu tensors, not %" PRId64 "; download them again", c->path,
                        c->tensors.count, n_tensors);
    return EAD_OK;
}

static ead_status add_shards(ead_checkpoint *c, json_t *weight_map, ead_error *err) {
    if (json_object_size(weight_map) == 0)
        return ead_fail(err, EAD_ERR_FORMAT, "model.safetensors.index.json in %s has no weight_map", c->path);
    const char *tensor;
    json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (!name || !name[0] || strchr(name, '/'))
            return ead_fail(err, EAD_ERR_FORMAT,
                            "model.safetensors.index.json names no file of its folder for '%s'", tensor);
        char path[EAD_PATH_MAX];
        EAD_TRY(ead_path_join(path, c->path, name, err));
        bool open = false;
        for (size_t i = 0; i < c->n_files; i++)
            open |= strcmp(c->files[i].path, path) == 0;
        if (open)
            continue;
        EAD_TRY(find_part(path, err));
        EAD_TRY(add_file(c, path, NULL, err));
    }
    return EAD_OK;
}

/* Finds a file in the folder whose name ends in `suffix`. */
static bool find_file(const char *folder, const char *suffix, char name[256]) {
    name[0] = '\0';
    DIR *dir = opendir(folder);
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        if (ead_str_ends(ead_str_of(entry->d_name), suffix) && (!name[0] || strcmp(entry->d_name, name) < 0))
            snprintf(name, 256, "%s", entry->d_name);
    if (dir)
        closedir(dir);
    return name[0];
}

static ead_status explain_folder(const char *folder, const char *lacking, ead_error *err) {
    char name[256];
    if (find_file(folder, ".gguf", name))
        ead_error_set(err, "has no %s; for GGUF, give the path of the file, such as %s", lacking, name);
    else if (find_file(folder, "model.bin", name) || find_file(folder, ".bin.index.json", name))
        ead_error_set(err, "has %s but no %s; save the model with safetensors", name, lacking);
    else
        ead_error_set(err, "has no %s; is this the model's folder, and is the download complete?", lacking);
    ead_error_prefix(err, "%s", folder);
    return EAD_ERR_NOT_FOUND;
}

static ead_status open_folder(ead_checkpoint *c, ead_error *err) {
    char path[EAD_PATH_MAX];
    ead_path_kind kind;
    EAD_TRY(ead_path_join(path, c->path, "config.json", err));
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind == EAD_PATH_ABSENT)
        return explain_folder(c->path, "config.json", err);
    EAD_TRY(ead_path_join(path, c->path, "model.safetensors", err));
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind != EAD_PATH_ABSENT)
        return add_file(c, path, NULL, err);

    json_t *index;
    EAD_TRY(ead_json_load(c->path, "model.safetensors.index.json", true, &index, err));
    if (!index)
        return explain_folder(c->path, "model.safetensors or model.safetensors.index.json", err);
    ead_status status = add_shards(c, json_object_get(index, "weight_map"), err);
    json_decref(index);
    return status;
}

static ead_status begin(ead_checkpoint *c, const char *path, ead_error *err) {
    *c = (ead_checkpoint){0};
    if (snprintf(c->path, sizeof c->path, "%s", path) >= EAD_PATH_MAX)
        return ead_fail(err, EAD_ERR_ARG, "the model's path is too long");
    return EAD_OK;
}

ead_status ead_checkpoint_open(const char *path, bool weights, ead_checkpoint *c, ead_error *err) {
    EAD_TRY(begin(c, path, err));
    ead_path_kind kind;
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind != EAD_PATH_FOLDER) {
        EAD_TRY(add_file(c, c->path, &c->gguf, err));
        EAD_TRY(open_later_parts(c, weights, err));
    } else if (weights) {
        EAD_TRY(open_folder(c, err));
        c->has_all_tensors = true;
    }
    return ead_tensor_sort(&c->tensors, err);
}

ead_status ead_checkpoint_open_partial(const char *path, const char *name, size_t size, ead_checkpoint *c,
                                       ead_error *err) {
    ead_file *file;
    EAD_TRY(begin(c, name, err));
    EAD_TRY(open_file(c, path, &file, err));
    EAD_TRY(read_gguf(file, name, size, &c->tensors, &c->gguf, err));
    if (c->gguf)
        EAD_TRY(open_later_parts(c, false, err));
    return ead_tensor_sort(&c->tensors, err);
}

ead_status ead_checkpoint_open_safetensors(const char *path, ead_checkpoint *c, ead_error *err) {
    EAD_TRY(begin(c, path, err));
    if (ead_str_ends(ead_str_of(path), ".gguf"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "%s is GGUF; give a safetensors file or a Hugging Face folder", path);
    EAD_TRY(add_file(c, path, NULL, err));
    c->has_all_tensors = true;
    return ead_tensor_sort(&c->tensors, err);
}

ead_status ead_checkpoint_copy(const ead_checkpoint *c, ead_checkpoint *copy, ead_error *err) {
    EAD_TRY(begin(copy, c->path, err));
    ead_tensor_list *tensors = &copy->tensors;
    if (!EAD_RESERVE(copy->files, copy->files_capacity, c->n_files) ||
        !EAD_RESERVE(tensors->items, tensors->capacity, c->tensors.count))
        return ead_fail_nomem(err);
    tensors->count = c->tensors.count;
    memcpy(tensors->items, c->tensors.items, tensors->count * sizeof *tensors->items);
    for (size_t i = 0; i < c->n_files; i++)
        EAD_TRY(ead_file_copy(&c->files[i], &copy->files[copy->n_files++], err));
    return EAD_OK;
}

ead_status ead_checkpoint_read(const ead_checkpoint *c, const ead_tensor *tensor, uint64_t offset, void *out,
                               size_t size, ead_error *err) {
    if (!tensor->data)
        return ead_file_read(&c->files[tensor->file], tensor->offset + offset, out, size, err);
    memcpy(out, (const char *)tensor->data + offset, size);
    return EAD_OK;
}

/* A single file that another has replaced is still whole. One of several may belong to an older save than a
 * file that was opened after it. */
ead_status ead_checkpoint_check_unchanged(const ead_checkpoint *c, ead_error *err) {
    for (size_t i = 0; i < c->n_files; i++)
        EAD_TRY(ead_file_check_unchanged(&c->files[i], c->n_files > 1, err));
    return EAD_OK;
}

void ead_checkpoint_close(ead_checkpoint *c) {
    ead_gguf_free(c->gguf);
    for (size_t i = 0; i < c->n_files; i++)
        ead_file_close(&c->files[i]);
    free(c->files);
    free(c->tensors.items);
    *c = (ead_checkpoint){0};
}

/* ---- Tensors in memory ---- */

static ead_status add_tensor(ead_tensor_list *list, const ead_named_tensor *given, ead_error *err) {
    EAD_TRY(EAD_CHECK_RESERVED(given, "ead_named_tensor", err));
    if (!given->name)
        return ead_fail(err, EAD_ERR_ARG, "tensor %zu has no name", list->count);
    ead_tensor *tensor;
    EAD_TRY(ead_tensor_add(list, ead_str_of(given->name), &tensor, err));
    if (!ead_type_is_float(given->type))
        return ead_fail(err, EAD_ERR_ARG, "tensor '%s' is not F32, F16 or BF16", tensor->name);
    if (given->n_dims > EAD_MAX_DIMS)
        return ead_fail(err, EAD_ERR_ARG, "tensor '%s' has %zu dimensions; the most is %d", tensor->name,
                        given->n_dims, EAD_MAX_DIMS);
    if (!given->data)
        return ead_fail(err, EAD_ERR_ARG, "tensor '%s' has no data", tensor->name);
    tensor->type = given->type;
    tensor->n_dims = given->n_dims;
    for (size_t i = 0; i < given->n_dims; i++)
        tensor->shape[i] = given->shape[given->n_dims - 1 - i];
    tensor->data = given->data;
    return EAD_OK;
}

ead_status ead_checkpoint_of_tensors(const ead_named_tensor *tensors, size_t count,
                                     ead_checkpoint *checkpoint, ead_error *err) {
    *checkpoint = (ead_checkpoint){.path = "the new weights"};
    if (!tensors && count)
        return ead_fail(err, EAD_ERR_ARG, "tensors is NULL, but count is %zu", count);
    for (size_t i = 0; i < count; i++)
        EAD_TRY(add_tensor(&checkpoint->tensors, &tensors[i], err));
    return ead_tensor_sort(&checkpoint->tensors, err);
}
