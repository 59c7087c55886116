/* Finds a checkpoint's tensors for the builder, and checks their types and shapes. */
#ifndef EAD_MODEL_BIND_H
#define EAD_MODEL_BIND_H

#include "model/builder.h"

/* Where a matrix stands decides which rank holds it, and what `quant` makes of it. */
typedef enum {
    EAD_IN_LAYER,
    EAD_OF_EXPERT,
    EAD_TOKEN_TABLE,
    EAD_POSITION_TABLE,
    EAD_HEAD_MATRIX
} ead_matrix_role;

/* What the names of a folder's tensors may start with. NULL ends the list. */
extern const char *const ead_folder_roots[];

/* What a folder calls its list of layers. */
const char *ead_layers_name(const ead_builder *b);

/* Tables that old versions of transformers saved but recompute, and towers for images and sound. */
bool ead_is_spare_tensor(ead_str name);

/* Finds what the tensors' names start with, from the embedding's. */
void ead_bind_root(ead_builder *b, const char *embedding);

/* These return the binding, which holds until the next call; or NULL if there is none. The first sets the
 * matrix's shape even then. */
ead_binding *ead_bind_matrix(ead_builder *b, ead_matrix_role role, ead_weight weight, size_t cols,
                             ead_matrix *matrix);
ead_binding *ead_bind_vector(ead_builder *b, const char *name, const char *suffix, ead_presence presence,
                             size_t length, float **vector);

/* The weight's bias, if it has one: that part of the tensor which goes with its rows. */
void ead_bind_bias(ead_builder *b, ead_weight weight, float **vector);

/* Tables, whose names have their ends. Indices become floats. */
void ead_bind_rows(ead_builder *b, const char *name, size_t n_rows, size_t length, float **vector);
void ead_bind_indices(ead_builder *b, const char *name, size_t n_rows, size_t length, size_t n_choices,
                      float **vector);

void ead_bind_taps(ead_builder *b, const char *name, size_t n_channels, size_t n_taps, float **vector);

/* What the names of the checkpoint's MTP tensors start with, or NULL if it has none. */
const char *ead_mtp_root(const ead_checkpoint *checkpoint, size_t n_layers);

/* Whether the head has a matrix of its own, which is then bound. If not, the embedding is to serve. */
bool ead_bind_head(ead_builder *b, ead_presence presence, ead_matrix *matrix);

void ead_refuse_unbound(ead_builder *b);

#endif
