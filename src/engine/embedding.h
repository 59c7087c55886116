/* Pools a prompt's hidden states into the reply to a request that embeds or reranks. */
#ifndef EAD_ENGINE_EMBEDDING_H
#define EAD_ENGINE_EMBEDDING_H

#include "engine/reply.h"

/* A task of the library's own: the last positions' hidden states as they are, `dimensions` values in all. */
#define EAD_GIVE_HIDDEN ((ead_task)(EAD_RERANK + 1))

/* How many of the prompt's positions before its last are wanted too. */
size_t ead_embedding_lead(const ead_model *model, const ead_request *request);

/* Takes the hidden states of the sequence's next wanted positions. With the last, the sequence finishes. */
void ead_embedding_take(ead_sequence *s, const float *hidden, size_t count);

#endif
