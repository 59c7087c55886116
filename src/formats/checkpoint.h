/* The files of one model: a GGUF file with its splits, or a Hugging Face folder with its shards. */
#ifndef EAD_FORMATS_CHECKPOINT_H
#define EAD_FORMATS_CHECKPOINT_H

#include "base/file.h"
#include "eadem/weights.h"
#include "formats/gguf.h"

typedef struct {
    char path[EAD_PATH_MAX]; /* the folder, or the first GGUF file */
    ead_gguf *gguf;          /* the first file's header; NULL for a folder */
    ead_file *files;
    size_t n_files, files_capacity;
    ead_tensor_list tensors; /* sorted */
    bool has_all_tensors;    /* false while some of the files are not open */
} ead_checkpoint;

/* Without `weights`, opens only what a tokenizer needs. Close it after a failure too. */
ead_status ead_checkpoint_open(const char *path, bool weights, ead_checkpoint *checkpoint, ead_error *err);

/* Opens the first file of a GGUF model, which is called `name` and will have `size` bytes, from as much of it
 * as lies at `path`. `gguf` stays NULL if that is less than its header. */
ead_status ead_checkpoint_open_partial(const char *path, const char *name, size_t size,
                                       ead_checkpoint *checkpoint, ead_error *err);

/* The tensors of one safetensors file, with no configuration. */
ead_status ead_checkpoint_open_safetensors(const char *path, ead_checkpoint *checkpoint, ead_error *err);

/* A caller's tensors, which it borrows. Close it after a failure too. */
ead_status ead_checkpoint_of_tensors(const ead_named_tensor *tensors, size_t count,
                                     ead_checkpoint *checkpoint, ead_error *err);

/* Its open files and its tensors, without the headers. Close the copy after a failure too. */
ead_status ead_checkpoint_copy(const ead_checkpoint *checkpoint, ead_checkpoint *copy, ead_error *err);
void ead_checkpoint_close(ead_checkpoint *checkpoint);

/* Reads bytes of one of its tensors. Safe from several threads at once. */
ead_status ead_checkpoint_read(const ead_checkpoint *checkpoint, const ead_tensor *tensor, uint64_t offset,
                               void *out, size_t size, ead_error *err);

/* Fails unless all that was read since it was opened is of one version of the model. */
ead_status ead_checkpoint_check_unchanged(const ead_checkpoint *checkpoint, ead_error *err);

#endif
