/* Reads bound tensors from a checkpoint: converts, hashes and interleaves them. Each thread reads a few rows
 * at a time into a small buffer, so the file's pages are never held beside the copy. */
#ifndef EAD_MODEL_READER_H
#define EAD_MODEL_READER_H

#include "model/weights.h"

enum { EAD_MOST_READ = 96 }; /* matrices in one call */

/* It keeps the threads' buffers between calls, which come one at a time. */
typedef struct ead_reader ead_reader;

/* Borrows the checkpoint. */
ead_status ead_reader_create(const ead_checkpoint *checkpoint, ead_reader **out, ead_error *err);
void ead_reader_free(ead_reader *reader);

/* Fills the panels of those that have any, in one parallel job, and gives each one's hash. */
ead_status ead_read_matrices(ead_reader *reader, ead_pool *pool, ead_binding *const *bindings, size_t count,
                             uint64_t *hashes, ead_error *err);

/* Asks the system to start reading a matrix that will soon be wanted. */
void ead_read_ahead(const ead_reader *reader, const ead_binding *binding);

/* Fills the vector, and sets the binding's hash. */
ead_status ead_read_vector(const ead_reader *reader, ead_binding *binding, ead_error *err);

/* Sets the sample of a matrix. */
ead_status ead_read_sample(const ead_reader *reader, ead_binding *binding, ead_error *err);

#endif
